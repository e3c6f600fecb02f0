//! The durable view, on a directory of the test's own.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;

use tempfile::TempDir;

use super::content::{Content, WHOLE};
use super::durable::Durable;
use super::image::DiskImage;
use super::store::Store;

struct Fixture {
    dir: TempDir,
    durable: Durable,
}

impl Fixture {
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
    let mut fixture = Fixture::new();
    for name in ["log", "moved"] {
        fixture.write(name, "synced");
        fixture.sync(name);
    }
    fixture.write("log", "SYNCED and more");
    fixture.write("new", "text");
    fixture.rename("moved", "away");
    fs::remove_file(fixture.path("installed")).unwrap();
    assert_eq!(fixture.lose_power(), 5);
    assert_eq!(fixture.files(), ["installed=first", "log=synced", "moved=synced"]);
    assert_eq!(fixture.lose_power(), 0);
}

#[test]
fn a_synced_file_keeps_its_name_and_the_dirs_above_it() {
    let mut fixture = Fixture::new();
    fs::create_dir_all(fixture.path("member/wal")).unwrap();
    fixture.write("member/wal/0", "entry");
    fixture.sync("member/wal/0");
    fixture.lose_power();
    assert_eq!(fixture.files(), ["installed=first", "member/wal/0=entry"]);
}

#[test]
fn a_synced_rename_carries_only_the_bytes_that_were_synced() {
    for (syncs_file, expected) in [(true, "installed=second"), (false, "installed=")] {
        let mut fixture = Fixture::new();
        fixture.write("draft", "second");
        if syncs_file {
            fixture.sync("draft");
        }
        fixture.rename("draft", "installed");
        fixture.sync(".");
        fixture.lose_power();
        assert_eq!(fixture.files(), [expected]);
    }
}

#[test]
fn a_file_that_moves_between_dirs_is_never_in_neither() {
    let mut fixture = Fixture::new();
    fs::create_dir(fixture.path("inner")).unwrap();
    fixture.rename("installed", "inner/moved");
    fixture.sync(".");
    fixture.lose_power();
    assert_eq!(fixture.files(), ["inner/moved=first"]);
}

#[test]
fn overwrites_and_truncations_are_kept_once_synced() {
    let mut fixture = Fixture::new();
    fixture.write("installed", "FIR");
    fixture.write("other", "text");
    fixture.durable.sync_all().unwrap();
    fixture.lose_power();
    assert_eq!(fixture.files(), ["installed=FIR", "other=text"]);
}

#[test]
fn a_file_whose_writes_sync_themselves_is_followed_through_a_rename() {
    let mut fixture = Fixture::new();
    fixture.durable.copies.write_through(fixture.path("draft")).unwrap();
    fixture.write("draft", "vote");
    fixture.catch_up();
    fixture.rename("draft", "vote");
    fixture.write("vote", "second vote");
    fixture.write("installed", "unsynced");
    fixture.lose_power();
    assert_eq!(fixture.files(), ["installed=first", "vote=second vote"]);
}

#[test]
fn a_good_sync_saves_what_a_failed_one_dropped_only_if_it_is_written_again() {
    let mut fixture = Fixture::new();
    for (name, text) in [("installed", "FIRST"), ("log", "1\n"), ("binary", "\x01"), ("retried", "same")] {
        fixture.write(name, text);
        fixture.fail_sync(name);
    }
    File::options().write(true).open(fixture.path("log")).unwrap().write_all_at(b"2\n", 2).unwrap();
    fixture.write("retried", "same");
    fixture.durable.sync_all().unwrap();
    fixture.lose_power();
    assert_eq!(fixture.files(), ["binary=\0", "installed=first", "log=  2\n", "retried=same"]);
}

#[test]
fn a_sync_of_a_range_saves_nothing_outside_it() {
    let mut fixture = Fixture::new();
    fixture.write("installed", "FIRST");
    fixture.durable.copies.sync(&File::open(fixture.path("installed")).unwrap(), 1..3).unwrap();
    fixture.lose_power();
    assert_eq!(fixture.files(), ["installed=fIRst"]);
}

#[test]
fn in_an_image_new_files_lose_what_was_not_synced_and_a_changed_original_is_a_miss() {
    let fixture = Fixture::new();
    let mut image = DiskImage::of(fixture.dir.path());
    fixture.write("new", "UNSYNCED");
    assert_eq!(
        (image.lose_power().unwrap().reverted, fixture.files()),
        (1, vec!["installed=first".to_owned()])
    );

    fixture.write("log", "synced");
    image
        .copies()
        .sync(&File::open(fixture.path("log")).unwrap(), WHOLE)
        .and_then(|()| image.commit())
        .unwrap();
    fixture.write("log", "synced AND MORE");
    fixture.rename("installed", "moved");
    assert_eq!(image.lose_power().unwrap().missed, None);
    assert_eq!(fixture.files(), ["log=synced", "moved=first"]);

    fixture.write("installed", "CHANGED");
    assert!(image.lose_power().unwrap().missed.unwrap().contains("installed came with the image"));
}

#[test]
fn a_sync_keeps_modes_and_names_that_changed_after_the_dir_had_been_still() {
    for renames in [false, true] {
        let mut fixture = Fixture::new();
        std::thread::sleep(2 * super::durable::TICK);
        fixture.sync(".");
        fs::set_permissions(fixture.path("installed"), Permissions::from_mode(0o400)).unwrap();
        let name = if renames { "moved" } else { "installed" };
        fixture.rename("installed", name);
        fixture.sync(".");
        fixture.lose_power();
        assert_eq!(fs::metadata(fixture.path(name)).unwrap().mode() & 0o777, 0o400);
    }
}

#[test]
fn holes_are_neither_copied_nor_filled() {
    let mut fixture = Fixture::new();
    let file = File::create(fixture.path("sparse")).unwrap();
    file.set_len(1 << 40).unwrap();
    file.write_all_at(b"head", 0).and_then(|()| file.write_all_at(b"tail", 1 << 39)).unwrap();
    fixture.sync("sparse");
    file.write_all_at(b"lost", 1 << 30).unwrap();
    fixture.lose_power();
    let file = File::open(fixture.path("sparse")).unwrap();
    let at = |offset| {
        let mut bytes = [1; 4];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap()
    };
    assert_eq!([at(0), at(1 << 30), at(1 << 39)], [*b"head", [0; 4], *b"tail"]);
    assert_eq!(file.metadata().unwrap().len(), 1 << 40);
}

#[test]
fn modes_owners_links_and_pipes_come_back() {
    let mut fixture = Fixture::new();
    let owner = if nix::unistd::geteuid().is_root() { 7 } else { nix::unistd::geteuid().as_raw() };
    std::os::unix::fs::chown(fixture.path("installed"), Some(owner), None).unwrap();
    fs::set_permissions(fixture.path("installed"), Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(fixture.path("installed"), fixture.path("twin")).unwrap();
    symlink("nowhere", fixture.path("sign")).unwrap();
    nix::unistd::mkfifo(&fixture.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fixture.sync(".");
    fs::set_permissions(fixture.path("installed"), Permissions::from_mode(0o600)).unwrap();
    fixture.lose_power();
    let [file, other_name, pipe] =
        ["installed", "twin", "pipe"].map(|name| fs::metadata(fixture.path(name)).unwrap());
    assert_eq!((file.mode() & 0o777, file.uid(), file.ino()), (0o640, owner, other_name.ino()));
    assert_eq!(fs::read_link(fixture.path("sign")).unwrap(), PathBuf::from("nowhere"));
    assert!(pipe.file_type().is_fifo());
}

#[test]
fn a_torn_file_has_all_that_was_synced_and_whole_sectors_of_the_rest() {
    let (dir, mut fates) = (tempfile::tempdir().unwrap(), std::collections::BTreeSet::new());
    let path = dir.path().join("log");
    let content = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Content::of(&File::open(&path).unwrap()).unwrap()
    };
    let (synced, newer) = (content(&[1; 700]), content(&[1; 3000]));
    for seed in 0..200 {
        let random = &mut <rand::rngs::ChaCha8Rng as rand::SeedableRng>::seed_from_u64(seed);
        assert!(synced.torn(&synced, random).is_none());
        synced.torn(&newer, random).unwrap().restore(&path).unwrap();
        let bytes = fs::read(&path).unwrap();
        assert_eq!(bytes[..700], [1; 700]);
        let sectors = [&bytes[700..1024]].into_iter().chain(bytes[1024..].chunks(512));
        let mut kept =
            Vec::from_iter(sectors.map(|sector| sector.iter().min().zip(sector.iter().max()).unwrap()));
        assert!(kept.iter().all(|(lowest, highest)| lowest == highest), "seed {seed}");
        kept.dedup();
        fates.insert((bytes.len() < 3000, kept.len().min(3), *kept[0].0));
    }
    // These are a prefix, a length with no data, and data after a gap.
    assert!(
        [(true, 1, 1), (false, 1, 0), (false, 3, 1)].iter().all(|fate| fates.contains(fate)),
        "{fates:?}"
    );
}
