/* Calls gv_callee with gv_given in the registers that it must preserve, and stores what it leaves there in gv_left.
   Our own values wait in gv_kept and not on the stack, where the callee's arguments are. abi.py has their order. */
#if defined(__ELF__) && defined(__aarch64__)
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
    each ldp, ldr, gv_kept
    ldp x17, x30, [x16, 152]
    mov sp, x17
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
