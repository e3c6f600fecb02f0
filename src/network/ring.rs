//! One packet socket for every link, which receives into a ring shared with the kernel.
//!
//! An ordinary socket's buffer is capped by a limit that only the host's root can raise, and it
//! overflows silently. A ring has no such cap, and needs no system call per frame.

use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use nix::sys::socket::{AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::sys::socket::{SockaddrLike, sendto, socket};

const SLOT_BYTES: usize = 2048;
const BLOCK_BYTES: usize = 1 << 16;
const MIN_SLOTS: usize = 4096;
/// Room for every node of a large cluster to call all the others at once, and be answered.
const SLOTS_PER_NODE: usize = 256;

/// A frame, and where and when the kernel took it in.
pub struct Arrival<'a> {
    pub interface: u32,
    pub at: SystemTime,
    pub frame: &'a [u8],
}

/// The socket, which any thread may send on.
#[derive(Clone, Debug)]
pub struct Socket(Arc<OwnedFd>);

/// The socket and its ring. The mapping lasts as long as the process, which is one run.
pub struct Ring {
    pub socket: Socket,
    memory: NonNull<u8>,
    slots: usize,
    next: usize,
}

impl Ring {
    /// Opens a socket that receives the incoming frames of every interface.
    pub fn open(nodes: usize) -> nix::Result<Self> {
        let slots = MIN_SLOTS.max(nodes * SLOTS_PER_NODE);
        let bytes = NonZeroUsize::new(slots * SLOT_BYTES).expect("there are slots");
        let socket =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::EthAll)?;
        let layout = libc::tpacket_req {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: (bytes.get() / BLOCK_BYTES) as u32,
            tp_frame_size: SLOT_BYTES as u32,
            tp_frame_nr: slots as u32,
        };
        set_option(&socket, libc::PACKET_IGNORE_OUTGOING, &1)?;
        set_option(&socket, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as libc::c_int))?;
        set_option(&socket, libc::PACKET_RX_RING, &layout)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, at an address that the kernel picks, aliases nothing.
        let memory = unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, &socket, 0)? };
        Ok(Self { socket: Socket(Arc::new(socket)), memory: memory.cast(), slots, next: 0 })
    }

    /// Waits for a frame, for at most `timeout`, and calls `handle` with it. It may give up sooner.
    pub fn receive(
        &mut self,
        timeout: Option<Duration>,
        handle: impl FnOnce(Option<Arrival>),
    ) -> nix::Result<()> {
        // SAFETY: `next` is below `slots`, so the slot lies inside the mapping.
        let slot = unsafe { self.memory.add(self.next * SLOT_BYTES) };
        // SAFETY: a slot begins with its status word, which the kernel too treats as atomic.
        let status = unsafe { AtomicU32::from_ptr(slot.cast().as_ptr()) };
        let is_empty = || status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0;
        if is_empty() {
            // The kernel lets a poll overrun by a thousandth of its length, so a long wait is made in parts.
            let timeout = timeout.map(|timeout| timeout.min(Duration::from_millis(20)).into());
            match ppoll(&mut [PollFd::new(self.socket.0.as_fd(), PollFlags::POLLIN)], timeout, None) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error),
            }
        }
        if is_empty() {
            handle(None);
            return Ok(());
        }
        // SAFETY: the slot is ours until its status is reset. The kernel filled it with a header, then
        // an address at the next aligned offset, then the frame, where the header says and within the slot.
        let arrival = unsafe {
            let header = slot.cast::<libc::tpacket2_hdr>().as_ref();
            let address = slot.add(libc::TPACKET2_HDRLEN - size_of::<libc::sockaddr_ll>());
            let start = slot.add(header.tp_mac.into()).as_ptr();
            Arrival {
                interface: address.cast::<libc::sockaddr_ll>().as_ref().sll_ifindex as u32,
                at: SystemTime::UNIX_EPOCH + Duration::new(header.tp_sec.into(), header.tp_nsec),
                frame: std::slice::from_raw_parts(start, header.tp_snaplen as usize),
            }
        };
        handle(Some(arrival));
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % self.slots;
        Ok(())
    }
}

impl Socket {
    /// How many frames found the ring full since the last call.
    pub fn take_drops(&self) -> u64 {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut length = size_of_val(&counts) as libc::socklen_t;
        let (socket, pointer) = (self.0.as_raw_fd(), (&raw mut counts).cast());
        // SAFETY: the pointer is valid for the length given with it. Nothing else can make the call fail.
        unsafe {
            libc::getsockopt(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS, pointer, &raw mut length)
        };
        counts.tp_drops.into()
    }

    /// Sends a frame out of an interface, without waiting.
    pub fn send(&self, interface: u32, frame: &[u8]) -> nix::Result<()> {
        // SAFETY: it is all integers.
        let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
        (address.sll_family, address.sll_ifindex) = (libc::AF_PACKET as u16, interface as i32);
        // SAFETY: `address` is a whole `sockaddr_ll`.
        let address =
            unsafe { LinkAddr::from_raw((&raw const address).cast(), None) }.ok_or(Errno::EINVAL)?;
        sendto(self.0.as_raw_fd(), frame, &address, MsgFlags::MSG_DONTWAIT).map(drop)
    }
}

fn set_option<T>(socket: &OwnedFd, option: libc::c_int, value: &T) -> nix::Result<()> {
    let (value, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the pointer is valid for the length given with it.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, value, length) })
        .map(drop)
}
