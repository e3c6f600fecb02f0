//! The kernel's own vDSO, which stays mapped in every process because the replacement calls it.
//!
//! A program can find it in `/proc/self/maps`, or in the kernel's copy of the auxiliary vector. So in each
//! process its symbols for the time are pointed at jumps into the replacement. The jumps must lie inside the
//! image, since some parsers insist on that. They overwrite a section that no program needs.

use std::ops::Range;

use anyhow::{Context, Result};
use nix::errno::Errno;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol};

use super::tracee::Tracee;
use crate::agent::arch::{VDSO_CLOCKS, VDSO_PREFIX, VDSO_SPARE_SECTIONS, jump_to};
use crate::agent::proc::mappings;

const SYMBOL_BYTES: u64 = 24;
const SYMBOL_VALUE_AT: u64 = 8;

pub struct HostVdso {
    /// The address of the vDSO in this process.
    pub address: u64,
    /// The offset of `clock_gettime` in the vDSO.
    pub clock_gettime: u64,
    /// `None` if the image has no room for the jumps.
    redirections: Option<Vec<Redirection>>,
}

struct Redirection {
    /// The offsets, in the kernel's image, of the jump and of the symbols' values.
    jump: u64,
    values: Vec<u64>,
    /// The offset of the function in the replacement.
    target: u64,
}

type Image<'a> = ElfFile64<'a, Endianness>;

impl HostVdso {
    /// In a traced process only the address is of use, since the symbols are redirected there.
    pub fn find(replacement: &[u8]) -> Result<Self> {
        let maps = std::fs::read("/proc/self/maps")?;
        let mapping = mappings(&maps, false).find(|mapping| mapping.path == b"[vdso]");
        let Range { start, end } =
            mapping.context("this kernel has no vDSO, so clocks cannot be skewed")?.addresses;
        // SAFETY: the kernel keeps this range mapped and unchanged.
        let image = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
        let image = Image::parse(image).ok().context("cannot read the kernel's vDSO")?;
        // The parser needs aligned bytes, and a copy on the heap has them.
        let replacement = replacement.to_vec();
        let replacement = Image::parse(&*replacement).ok();
        Ok(Self {
            address: start,
            clock_gettime: function(&image, "clock_gettime")
                .context("the kernel's vDSO has no clock_gettime")?,
            redirections: replacement.and_then(|replacement| plan_redirections(&image, &replacement)),
        })
    }

    /// Redirects the copy at `kernel` in a new process to the replacement at `replacement`.
    pub fn redirect(&self, tracee: Tracee, kernel: u64, replacement: u64) -> nix::Result<()> {
        for Redirection { jump, values, target } in self.redirections.as_ref().ok_or(Errno::ENOSPC)? {
            tracee.patch(kernel + jump, &jump_to(replacement + target))?;
            values
                .iter()
                .try_for_each(|value| tracee.patch(kernel + value, &jump.to_ne_bytes()).map(drop))?;
        }
        Ok(())
    }
}

fn function(image: &Image, name: &str) -> Option<u64> {
    let name = format!("{VDSO_PREFIX}{name}");
    Some(image.dynamic_symbols().find(|symbol| symbol.name() == Ok(&name))?.address())
}

fn plan_redirections(kernel: &Image, replacement: &Image) -> Option<Vec<Redirection>> {
    let jump_bytes = jump_to(0).len() as u64;
    let mut spares = VDSO_SPARE_SECTIONS.iter().filter_map(|name| kernel.section_by_name(name));
    let spare = spares.find(|spare| spare.size() >= VDSO_CLOCKS.len() as u64 * jump_bytes)?.address();
    let table = kernel.section_by_name(".dynsym")?.address();
    let redirection = |(number, name): (u64, &str)| {
        let original = function(kernel, name)?;
        let aliases = kernel.dynamic_symbols().filter(|symbol| symbol.address() == original);
        let values = aliases.map(|symbol| table + symbol.index().0 as u64 * SYMBOL_BYTES + SYMBOL_VALUE_AT);
        let (jump, target) = (spare + number * jump_bytes, function(replacement, name)?);
        Some(Redirection { jump, values: values.collect(), target })
    };
    (0..).zip(VDSO_CLOCKS.iter().copied()).map(redirection).collect()
}
