//! Starts one program, or says why it cannot be started.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::Surroundings;
use super::output::Output;
use crate::workload::{DATA_DIR, Program};

pub fn spawn(program: &Program, surroundings: &Surroundings, output: &Output) -> Result<Pid> {
    let (name, arguments) = program.command.split_first().ok_or_else(|| anyhow!("the command is empty"))?;
    let start = if name == "dethrone" { &surroundings.own_command } else { &program.command[..1] };
    let mut command = Command::new(&start[0]);
    command.arg0(name).args(&start[1..]).args(arguments).current_dir(DATA_DIR).process_group(0);
    command.env_clear().envs(&surroundings.env).envs(&program.env);
    command.stdin(Stdio::null()).stdout(output.writer()?).stderr(output.writer()?);
    // SAFETY: setting the signal mask is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    match command.spawn() {
        Ok(child) => Ok(Pid::from_raw(child.id() as i32)),
        Err(error) => {
            let advice = match error.kind() {
                ErrorKind::NotFound if name.contains(' ') => {
                    "; a command is a list, with each argument apart"
                }
                ErrorKind::NotFound if name.contains('/') && !name.starts_with('/') => {
                    "; a node starts in its data folder, so begin the path with {{ workload.dir }}"
                }
                ErrorKind::NotFound => "; install it, or give its full path",
                ErrorKind::PermissionDenied => "; make it executable, or name its interpreter first",
                _ => "",
            };
            bail!("cannot start `{name}`: {error}{advice}")
        }
    }
}
