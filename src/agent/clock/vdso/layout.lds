/* One read-only segment that starts with its own header, and no relocations: nothing loads a vDSO. */
PHDRS {
  text PT_LOAD FLAGS(5) FILEHDR PHDRS;
  dynamic PT_DYNAMIC FLAGS(4);
}
SECTIONS {
  . = SIZEOF_HEADERS;
  .hash : { *(.hash) } :text
  .gnu.hash : { *(.gnu.hash) }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .gnu.version : { *(.gnu.version) }
  .gnu.version_d : { *(.gnu.version_d) }
  .dynamic : { *(.dynamic) } :text :dynamic
  .rodata : { *(.rodata .rodata.*) } :text
  .text : { *(.text .text.*) }
  /DISCARD/ : { *(.eh_frame .note.* .comment) }
}
/* The Go runtime looks symbols up by their versions. The first is that of x86-64, and the second that of AArch64. */
VERSION {
  LINUX_2.6 { global: __vdso_*; local: *; };
  LINUX_2.6.39 { global: __kernel_*; };
}
