//! Our own binary, packed with its loader and libraries so that it starts in an image that has none.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::archive::Archive;
use crate::runtime::docker::VOLUME;

/// Adds the files to the shared volume's archive, and returns the command that runs them from there.
pub fn pack(archive: &mut Archive) -> Result<Vec<String>> {
    archive.add_file("dethrone", &std::fs::read("/proc/self/exe").context("cannot read our own binary")?)?;
    // SAFETY: this only reads what the kernel gave the process. It is zero in a static binary.
    let loader_address = unsafe { libc::getauxval(libc::AT_BASE) };
    let mut command = Vec::new();
    // The binary itself and the vDSO have no path.
    for (path, address) in loaded().into_iter().filter(|(path, _)| path.is_absolute() && loader_address != 0)
    {
        let name = format!("lib/{}", path.file_name().unwrap_or_default().display());
        let library = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        archive.add_file(&name, &library)?;
        if address == loader_address as usize {
            command = vec![format!("{VOLUME}/{name}"), "--library-path".to_owned(), format!("{VOLUME}/lib")];
        }
    }
    command.push(format!("{VOLUME}/dethrone"));
    Ok(command)
}

/// The objects in this process, by the names that the loader found them under, with their addresses.
fn loaded() -> Vec<(PathBuf, usize)> {
    unsafe extern "C" fn collect(object: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description with a terminated name, and the list given below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            (*list.cast::<Vec<(PathBuf, usize)>>()).push((name.into(), (*object).dlpi_addr as usize));
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: the list outlives the call, and has the type that `collect` takes it for.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut list).cast()) };
    list
}
