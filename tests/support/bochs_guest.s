# The ROM of the machine in bochs.py. It calls a function of the host process, and asks the host for each page that the
# function touches. Its own memory lies at WINDOW, which leaves all the addresses of a process free.
#
# Page n of the disk mirrors frame n of the memory at FRAMES. The first is the mailbox, with five numbers:
#   from the host: function, first argument, second argument, unused, unused
#   to the host:   RETURNED or an exception's vector, faulting address, instruction's address, MXCSR, AMX in use

        .intel_syntax noprefix

        .equ WINDOW, 0xffffffff80000000
        .equ ROM, 0xf0000
        .equ TOP_TABLE, 0x1000
        .equ EXCEPTION_STACK, 0x10000
        .equ CALL_STACK, 0x800000
        .equ TABLES, 0x800000
        .equ FRAMES, 0x1000000
        .equ MAILBOX, WINDOW + FRAMES
        .equ NEXT_TABLE, WINDOW + 0x2000
        .equ NEXT_FRAME, WINDOW + 0x2008

        .equ PAGE, 4096
        .equ WRITABLE_PAGE, 0x03
        .equ WRITABLE_GIGABYTE, 0xe3
        .equ CODE_SEGMENT, 8
        .equ TASK_SEGMENT, 16
        .equ WITH_ERROR_CODE, 1 << 8 | 0x1f << 10 | 1 << 17
        .equ TILE_SHAPES, 1 << 17
        .equ TILE_DATA, 1 << 18
        .equ RETURNED, 32
        .equ DISK, 0x1f0
        .equ READ, 0x20
        .equ WRITE, 0x30

        .macro wait_for_host
        xchg bx, bx                             # Bochs's debugger stops here until it is told to go on
        .endm

rom:    # Its first page is the table that maps the first gigabyte both to itself and to WINDOW.
        .quad WRITABLE_GIGABYTE
        .org 510 * 8
        .quad WRITABLE_GIGABYTE, 0

        .code16
boot:   mov dword ptr [TOP_TABLE], ROM + WRITABLE_PAGE
        mov dword ptr [TOP_TABLE + 511 * 8], ROM + WRITABLE_PAGE
        mov eax, TOP_TABLE
        mov cr3, eax
        mov eax, 0x40620                        # OSXSAVE, OSXMMEXCPT, OSFXSR, PAE
        mov cr4, eax
        mov ecx, 0xc0000080                     # EFER
        rdmsr
        or eax, 0x100                           # long mode
        wrmsr
        lgdt cs:[boot_segments - rom]
        mov eax, 0x80000023                     # paging, native floating point, protection
        mov cr0, eax
        .byte 0x66, 0xea                        # a far jump with a 32-bit offset
        .long ROM + long_mode - rom
        .word CODE_SEGMENT

        .code64
long_mode:
        lea rax, [WINDOW + ROM + in_window - rom]
        jmp rax
in_window:
        lgdt [rip + window_segments]
        lidt [rip + window_gates]
        mov rsp, WINDOW + CALL_STACK
        xor ecx, ecx
        mov ss, ecx
        mov eax, TASK_SEGMENT
        ltr ax
        mov eax, 0xd
        cpuid
        and eax, 0xe7 | TILE_SHAPES | TILE_DATA # x87, SSE, AVX, AVX-512 and AMX, as far as this CPU has them
        xor ecx, ecx
        xor edx, edx
        xsetbv

serve:  wait_for_host
        invd                                    # with AMX on, Bochs misses that the last call's code is overwritten
        mov rdi, WINDOW + TOP_TABLE             # forget the last call's pages
        mov ecx, 256
        xor eax, eax
        rep stosq
        mov rax, cr3
        mov cr3, rax
        mov qword ptr [NEXT_TABLE], TABLES
        mov qword ptr [NEXT_FRAME], 1
        xor ebx, ebx
        mov al, READ
        call transfer
        mov rdi, [MAILBOX + 8]
        mov rsi, [MAILBOX + 16]
        call [MAILBOX]
        mov qword ptr [MAILBOX], RETURNED
        stmxcsr [MAILBOX + 24]
        xor ecx, ecx
        xgetbv
        and eax, TILE_SHAPES
        jz 2f
        inc ecx                                 # what is in use, which older CPUs cannot tell
        xgetbv
        and eax, TILE_SHAPES
2:      mov [MAILBOX + 28], eax
        mov rbx, [NEXT_FRAME]
1:      dec ebx
        mov al, WRITE
        call transfer
        test ebx, ebx
        jnz 1b
        jmp serve

        .balign 8
entries:
        .equ vector, 0
        .rept 32
        .if (WITH_ERROR_CODE >> vector & 1) == 0
        push rax
        .endif
        push offset vector
        jmp exception
        .balign 8
        .equ vector, vector + 1
        .endr

# The host lets this go on only after a page fault, and with the page in the next frame of the disk.
exception:
        .irp register, rax, rbx, rcx, rdx, rsi, rdi
        push \register
        .endr
        mov rax, [rsp + 48]
        mov [MAILBOX], rax
        mov rax, cr2
        mov [MAILBOX + 8], rax
        mov rax, [rsp + 64]
        mov [MAILBOX + 16], rax
        xor ebx, ebx
        mov al, WRITE
        call transfer
        wait_for_host
        mov rbx, [NEXT_FRAME]
        inc qword ptr [NEXT_FRAME]
        mov al, READ
        call transfer
        call map_frame
        .irp register, rdi, rsi, rdx, rcx, rbx, rax
        pop \register
        .endr
        add rsp, 16
        iretq

# Puts frame rbx at the faulting address.
map_frame:
        mov edx, TOP_TABLE
        .irp shift, 39, 30, 21, 12
        mov rsi, cr2
        shr rsi, \shift
        and esi, 511
        lea rsi, [WINDOW + rdx + rsi * 8]
        .if \shift > 12
        call table_at
        .endif
        .endr
        shl rbx, 12
        add rbx, FRAMES + WRITABLE_PAGE
        mov [rsi], rbx
        ret

# Gives in rdx the table that the entry at rsi points to, which is made if there is none.
table_at:
        mov rdx, [rsi]
        and rdx, -PAGE
        jnz 1f
        mov rdx, [NEXT_TABLE]
        add qword ptr [NEXT_TABLE], PAGE
        lea rax, [rdx + WRITABLE_PAGE]
        mov [rsi], rax
        lea rdi, [WINDOW + rdx]
        mov ecx, PAGE / 8
        xor eax, eax
        rep stosq
1:      ret

# Reads or writes frame rbx, as the ATA command in al says.
transfer:
        push rax
        imul rdi, rbx, PAGE
        add rdi, MAILBOX
        mov rsi, rdi
        mov edx, DISK + 2
        mov al, 8                               # sectors
        out dx, al
        lea eax, [rbx * 8 + 0xe0000000]         # the first of them, by its number on the first drive
        .rept 4
        inc edx
        out dx, al
        shr eax, 8
        .endr
        inc edx
        mov al, [rsp]
        out dx, al
1:      mov edx, DISK + 7
        in al, dx
        test al, 0x80                           # busy
        jnz 1b
        test al, 0x08                           # ready for another sector
        jz 3f
        mov edx, DISK
        mov ecx, 128
        cmp byte ptr [rsp], READ
        je 2f
        rep outsd
        jmp 1b
2:      rep insd
        jmp 1b
3:      pop rax
        ret

        .balign 16
segments:
        .quad 0, 0x00209b0000000000
        .word 103, task - rom                   # its size and address, in pieces
        .byte ROM >> 16, 0x89, 0, WINDOW >> 24 & 0xff
        .long -1, 0
gates:
        .equ vector, 0
        .rept 32                                # all switch stacks, since functions keep data below their own
        .word entries - rom + vector * 8, CODE_SEGMENT, 0x8e01, (WINDOW + ROM) >> 16 & 0xffff
        .long -1, 0
        .equ vector, vector + 1
        .endr
task:   .skip 36
        .quad WINDOW + EXCEPTION_STACK
        .skip 60
boot_segments:
        .word gates - segments - 1
        .long ROM + segments - rom
window_segments:
        .word gates - segments - 1
        .quad WINDOW + ROM + segments - rom
window_gates:
        .word task - gates - 1
        .quad WINDOW + ROM + gates - rom

        .org 0xfff0                             # where the CPU starts
        .byte 0xea
        .word boot - rom, ROM >> 4
        .org 0x10000
