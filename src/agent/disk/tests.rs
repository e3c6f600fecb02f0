//! The durable view, on a directory of the test's own.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;

use tempfile::TempDir;

use super::content::WHOLE;
use super::durable::Durable;
use super::image::Image;
use super::stores::Store;

struct Bench {
    dir: TempDir,
    durable: Durable,
}

impl Bench {
    /// A directory in which the file `installed` is durable. It is on a tmpfs, as a data directory is.
    fn new() -> Self {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::write(dir.path().join("installed"), "first").unwrap();
        Self { durable: Durable::of(dir.path()).unwrap(), dir }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn sync(&mut self, name: &str) {
        self.durable.copies.sync(&File::open(self.path(name)).unwrap(), WHOLE).unwrap();
        self.durable.commit().unwrap();
    }

    fn fail_sync(&mut self, name: &str) {
        self.durable.copies.drop_unsynced(&File::open(self.path(name)).unwrap(), WHOLE).unwrap();
    }

    fn catch_up(&mut self) {
        if self.durable.copies.catch_up().unwrap() {
            self.durable.commit().unwrap();
        }
    }

    /// Returns how many paths it changed.
    fn lose_power(&mut self) -> usize {
        self.catch_up();
        self.durable.catch_up_on_modes().unwrap();
        let reverted = self.durable.restore().unwrap();
        self.durable = Durable::of(self.dir.path()).unwrap();
        reverted
    }

    /// Every file, as `path=text`.
    fn files(&self) -> Vec<String> {
        let found = walkdir::WalkDir::new(&self.dir).sort_by_file_name().into_iter().map(Result::unwrap);
        let describe = |file: walkdir::DirEntry| {
            let name = file.path().strip_prefix(&self.dir).unwrap().display();
            format!("{name}={}", fs::read_to_string(file.path()).unwrap())
        };
        found.filter(|found| found.file_type().is_file()).map(describe).collect()
    }
}

#[test]
fn writes_new_files_renames_and_removals_since_the_last_sync_are_undone() {
    let mut bench = Bench::new();
    for name in ["log", "moved"] {
        bench.write(name, "synced");
        bench.sync(name);
    }
    bench.write("log", "SYNCED and more");
    bench.write("new", "text");
    bench.rename("moved", "away");
    fs::remove_file(bench.path("installed")).unwrap();
    assert_eq!(bench.lose_power(), 5);
    assert_eq!(bench.files(), ["installed=first", "log=synced", "moved=synced"]);
    assert_eq!(bench.lose_power(), 0);
}

#[test]
fn a_synced_file_keeps_its_name_and_the_dirs_above_it() {
    let mut bench = Bench::new();
    fs::create_dir_all(bench.path("member/wal")).unwrap();
    bench.write("member/wal/0", "entry");
    bench.sync("member/wal/0");
    bench.lose_power();
    assert_eq!(bench.files(), ["installed=first", "member/wal/0=entry"]);
}

#[test]
fn a_synced_rename_carries_only_the_bytes_that_were_synced() {
    for (syncs_file, expected) in [(true, "installed=second"), (false, "installed=")] {
        let mut bench = Bench::new();
        bench.write("draft", "second");
        if syncs_file {
            bench.sync("draft");
        }
        bench.rename("draft", "installed");
        bench.sync(".");
        bench.lose_power();
        assert_eq!(bench.files(), [expected]);
    }
}

#[test]
fn a_file_that_moves_between_dirs_is_never_in_neither() {
    let mut bench = Bench::new();
    fs::create_dir(bench.path("inner")).unwrap();
    bench.rename("installed", "inner/moved");
    bench.sync(".");
    bench.lose_power();
    assert_eq!(bench.files(), ["inner/moved=first"]);
}

#[test]
fn overwrites_and_truncations_are_kept_once_synced() {
    let mut bench = Bench::new();
    bench.write("installed", "FIR");
    bench.write("other", "text");
    bench.durable.sync_all().unwrap();
    bench.lose_power();
    assert_eq!(bench.files(), ["installed=FIR", "other=text"]);
}

#[test]
fn a_file_whose_writes_sync_themselves_is_followed_through_a_rename() {
    let mut bench = Bench::new();
    bench.durable.copies.write_through(bench.path("draft")).unwrap();
    bench.write("draft", "vote");
    bench.catch_up();
    bench.rename("draft", "vote");
    bench.write("vote", "second vote");
    bench.write("installed", "unsynced");
    bench.lose_power();
    assert_eq!(bench.files(), ["installed=first", "vote=second vote"]);
}

#[test]
fn a_good_sync_saves_what_a_failed_one_dropped_only_if_it_is_written_again() {
    let mut bench = Bench::new();
    for (name, text) in [("installed", "FIRST"), ("log", "1\n"), ("binary", "\x01"), ("retried", "same")] {
        bench.write(name, text);
        bench.fail_sync(name);
    }
    File::options().write(true).open(bench.path("log")).unwrap().write_all_at(b"2\n", 2).unwrap();
    bench.write("retried", "same");
    bench.durable.sync_all().unwrap();
    bench.lose_power();
    assert_eq!(bench.files(), ["binary=\0", "installed=first", "log=  2\n", "retried=same"]);
}

#[test]
fn a_sync_of_a_range_saves_nothing_outside_it() {
    let mut bench = Bench::new();
    bench.write("installed", "FIRST");
    bench.durable.copies.sync(&File::open(bench.path("installed")).unwrap(), 1..3).unwrap();
    bench.lose_power();
    assert_eq!(bench.files(), ["installed=fIRst"]);
}

#[test]
fn in_an_image_new_files_lose_what_was_not_synced_and_a_changed_original_is_a_miss() {
    let bench = Bench::new();
    let mut image = Image::of(bench.dir.path());
    bench.write("new", "UNSYNCED");
    assert_eq!((image.lose_power().unwrap().count, bench.files()), (1, vec!["installed=first".to_owned()]));

    bench.write("log", "synced");
    image
        .copies()
        .sync(&File::open(bench.path("log")).unwrap(), WHOLE)
        .and_then(|()| image.commit())
        .unwrap();
    bench.write("log", "synced AND MORE");
    bench.rename("installed", "moved");
    assert_eq!(image.lose_power().unwrap().missed, None);
    assert_eq!(bench.files(), ["log=synced", "moved=first"]);

    bench.write("installed", "CHANGED");
    assert!(image.lose_power().unwrap().missed.unwrap().contains("installed came with the image"));
}

#[test]
fn a_sync_keeps_modes_and_names_that_changed_after_the_dir_had_been_still() {
    for renames in [false, true] {
        let mut bench = Bench::new();
        std::thread::sleep(2 * super::durable::TICK);
        bench.sync(".");
        fs::set_permissions(bench.path("installed"), Permissions::from_mode(0o400)).unwrap();
        let name = if renames { "moved" } else { "installed" };
        bench.rename("installed", name);
        bench.sync(".");
        bench.lose_power();
        assert_eq!(fs::metadata(bench.path(name)).unwrap().mode() & 0o777, 0o400);
    }
}

#[test]
fn holes_are_neither_copied_nor_filled() {
    let mut bench = Bench::new();
    let file = File::create(bench.path("sparse")).unwrap();
    file.set_len(1 << 40).unwrap();
    file.write_all_at(b"head", 0).and_then(|()| file.write_all_at(b"tail", 1 << 39)).unwrap();
    bench.sync("sparse");
    file.write_all_at(b"lost", 1 << 30).unwrap();
    bench.lose_power();
    let file = File::open(bench.path("sparse")).unwrap();
    let at = |offset| {
        let mut bytes = [1; 4];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap()
    };
    assert_eq!([at(0), at(1 << 30), at(1 << 39)], [*b"head", [0; 4], *b"tail"]);
    assert_eq!(file.metadata().unwrap().len(), 1 << 40);
}

#[test]
fn modes_owners_links_and_pipes_come_back() {
    let mut bench = Bench::new();
    let owner = if nix::unistd::geteuid().is_root() { 7 } else { nix::unistd::geteuid().as_raw() };
    std::os::unix::fs::chown(bench.path("installed"), Some(owner), None).unwrap();
    fs::set_permissions(bench.path("installed"), Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(bench.path("installed"), bench.path("twin")).unwrap();
    symlink("nowhere", bench.path("sign")).unwrap();
    nix::unistd::mkfifo(&bench.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    bench.sync(".");
    fs::set_permissions(bench.path("installed"), Permissions::from_mode(0o600)).unwrap();
    bench.lose_power();
    let [file, twin, pipe] =
        ["installed", "twin", "pipe"].map(|name| fs::metadata(bench.path(name)).unwrap());
    assert_eq!((file.mode() & 0o777, file.uid(), file.ino()), (0o640, owner, twin.ino()));
    assert_eq!(fs::read_link(bench.path("sign")).unwrap(), PathBuf::from("nowhere"));
    assert!(pipe.file_type().is_fifo());
}
