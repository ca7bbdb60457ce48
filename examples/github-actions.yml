# A job for .github/workflows/, in a repository that has graph-validate checked out in tools/graph-validate.
name: kernels
on: [push, pull_request]

jobs:
  validate:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd
      - run: pip install ./tools/graph-validate
      - run: >
          graph-validate suite conformance --target cl --jobs 0 --shard ${{ matrix.shard }}/2
          --junit reports/junit.xml --html reports/index.html --save reports/failures
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-${{ matrix.shard }}
          path: reports
