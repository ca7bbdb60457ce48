/* Calls gv_callee with gv_given in the registers that it must preserve, and stores what it leaves there in gv_left.
   Our own values wait in gv_kept and not on the stack, where the callee's arguments are. abi.py has their order. */
#if defined(__ELF__) && defined(__aarch64__)
/* SME's registers, as an assembler that does not know them takes them. SVCR has streaming mode and ZA in its low bits. */
#define SVCR S3_3_C4_C2_2
#define TPIDR2 S3_3_C13_C0_5
.macro each pair, one, table
    adrp x16, \table
    add x16, x16, :lo12:\table
    \pair x19, x20, [x16]
    \pair x21, x22, [x16, 16]
    \pair x23, x24, [x16, 32]
    \pair x25, x26, [x16, 48]
    \pair x27, x28, [x16, 64]
    \pair d8, d9, [x16, 80]
    \pair d10, d11, [x16, 96]
    \pair d12, d13, [x16, 112]
    \pair d14, d15, [x16, 128]
    \one x29, [x16, 144]
.endm
    .text
    .p2align 2
    .globl gv_trampoline
    .type gv_trampoline, %function
gv_trampoline:
    each stp, str, gv_kept
    mov x17, sp
    stp x17, x30, [x16, 152]
    each ldp, ldr, gv_given
    str x17, [x16, 152]
    adrp x16, gv_callee
    ldr x16, [x16, :lo12:gv_callee]
    blr x16
    each stp, str, gv_left
    mov x17, sp
    str x17, [x16, 152]
    adrp x17, gv_has_sme
    ldr w17, [x17, :lo12:gv_has_sme]
    cbz w17, 1f
    mrs x17, SVCR
    cbz x17, 1f
    str x17, [x16, 160]
    msr TPIDR2, xzr
    msr SVCR, xzr
1:  each ldp, ldr, gv_kept
    ldp x17, x30, [x16, 152]
    mov sp, x17
    ret
    .size gv_trampoline, . - gv_trampoline

/* Compilers call these from SME code, and libgcc has them only from version 14 on. They may change x14 to x17 alone. */
.macro sme_routine name
    .weak \name
    .type \name, %function
\name:
.endm
.macro each_row_of_za instruction /* between ZA and the buffer of the block at x14, if there is one */
    cbz x14, 2f
    ldr x16, [x14]
    cbz x16, 2f
    ldrh w14, [x14, 8]
    mov w15, 0
1:  cmp w15, w14
    b.hs 2f
    .inst \instruction
    .inst 0x04305830 /* addsvl x16, x16, 1 */
    add w15, w15, 1
    b 1b
2:  ret
.endm
    sme_routine __arm_tpidr2_save
    mrs x14, TPIDR2
    each_row_of_za 0xe1206200 /* str za[w15, 0], [x16] */
    .size __arm_tpidr2_save, . - __arm_tpidr2_save
    sme_routine __arm_tpidr2_restore
    mov x14, x0
    each_row_of_za 0xe1006200 /* ldr za[w15, 0], [x16] */
    .size __arm_tpidr2_restore, . - __arm_tpidr2_restore
    sme_routine __arm_sme_state
    adrp x16, gv_has_sme
    ldr w0, [x16, :lo12:gv_has_sme]
    mov x1, 0
    cbz w0, 1f
    mrs x0, SVCR
    orr x0, x0, 3 << 62 /* there is SME, and TPIDR2 */
    mrs x1, TPIDR2
1:  ret
    .size __arm_sme_state, . - __arm_sme_state
    sme_routine __arm_get_current_vg /* only an unwinder reads the result, and 0 stands for none */
    mov x0, 0
    ret
    .size __arm_get_current_vg, . - __arm_get_current_vg
#elif defined(__ELF__) && defined(__riscv)
    .option norelax /* the linker would reach the tables through gp, which the callee may have changed */
.macro each whole, real, table
    lla t0, \table
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
    \whole s\number, 8 * \number(t0)
    \real fs\number, 96 + 8 * \number(t0)
    .endr
.endm
.macro pointers whole
    \whole sp, 192(t0)
    \whole gp, 200(t0)
    \whole tp, 208(t0)
.endm
    .text
    .p2align 2
    .globl gv_trampoline
    .type gv_trampoline, @function
gv_trampoline:
    each sd, fsd, gv_kept
    pointers sd
    sd ra, 216(t0)
    each ld, fld, gv_given
    pointers sd
    ld t1, gv_callee
    jalr t1
    each sd, fsd, gv_left
    pointers sd
    each ld, fld, gv_kept
    pointers ld
    ld ra, 216(t0)
    ret
    .size gv_trampoline, . - gv_trampoline
#elif defined(__ELF__) && defined(__arm__)
.macro address_of symbol
    movw r12, #:lower16:\symbol - (1f + 8)
    movt r12, #:upper16:\symbol - (1f + 8)
1:  add r12, pc, r12
.endm
.macro each one, doubles, table /* leaves r12 behind the doubles */
    address_of \table
    .irp register, r4, r5, r6, r7, r8, r9, r10, r11
    \one \register, [r12], #8
    .endr
    \doubles r12!, {d8-d15}
.endm
    .text
    .arm
    .p2align 2
    .globl gv_trampoline
    .type gv_trampoline, %function
gv_trampoline:
    each str, vstmia, gv_kept
    str sp, [r12]
    str lr, [r12, #8]
    each ldr, vldmia, gv_given
    str sp, [r12]
    address_of gv_callee
    ldr r12, [r12]
    blx r12
    each str, vstmia, gv_left
    str sp, [r12]
    each ldr, vldmia, gv_kept
    ldr sp, [r12]
    ldr lr, [r12, #8]
    bx lr
    .size gv_trampoline, . - gv_trampoline
#elif defined(__ELF__) && defined(__x86_64__)
#define EACH(step, table) step(rbx, table) step(rbp, table+8) step(r12, table+16) step(r13, table+24) \
                          step(r14, table+32) step(r15, table+40)
#define STORE(register, place) movq %register, place(%rip);
#define LOAD(register, place) movq place(%rip), %register;
    .text
    .globl gv_trampoline
    .type gv_trampoline, @function
gv_trampoline:
    popq gv_kept+48(%rip)
    EACH(STORE, gv_kept)
    EACH(LOAD, gv_given)
    call *gv_callee(%rip)
    EACH(STORE, gv_left)
    EACH(LOAD, gv_kept)
    pushq gv_kept+48(%rip)
    ret
    .size gv_trampoline, . - gv_trampoline
#endif
#ifdef __ELF__
    .section .note.GNU-stack, "", %progbits
#endif
