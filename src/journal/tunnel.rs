//! Carries TCP connections between the launcher and the controller, so that a user's own client can reach a node.
//!
//! The cluster's network has no route out, and the controller may run in a container. So the bytes go where its
//! instructions and messages go. Both ends run this code.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 32 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum TunnelEvent {
    Open {
        id: u64,
        address: SocketAddr,
    },
    Data {
        id: u64,
        base64: String,
    },
    /// The sender's side of the connection will send no more.
    Close {
        id: u64,
    },
}

/// One end of all tunnels.
pub struct Tunnels {
    send: Arc<dyn Fn(TunnelEvent) + Send + Sync>,
    writers: HashMap<u64, mpsc::UnboundedSender<Vec<u8>>>,
    opened: u64,
}

impl Tunnels {
    /// `send` passes an event to the other end.
    pub fn new(send: impl Fn(TunnelEvent) + Send + Sync + 'static) -> Self {
        Self { send: Arc::new(send), writers: HashMap::new(), opened: 0 }
    }

    /// Has the other end connect to `address`, and joins that connection to `stream`.
    pub fn open(&mut self, stream: TcpStream, address: SocketAddr) {
        self.opened += 1;
        (self.send)(TunnelEvent::Open { id: self.opened, address });
        self.attach(self.opened, async { Ok(stream) });
    }

    pub fn receive(&mut self, event: TunnelEvent) {
        match event {
            TunnelEvent::Open { id, address } => self.attach(id, TcpStream::connect(address)),
            TunnelEvent::Data { id, base64 } => {
                _ = self
                    .writers
                    .get(&id)
                    .zip(BASE64_STANDARD.decode(base64).ok())
                    .map(|(to, bytes)| to.send(bytes));
            }
            TunnelEvent::Close { id } => _ = self.writers.remove(&id),
        }
    }

    fn attach(&mut self, id: u64, stream: impl Future<Output = std::io::Result<TcpStream>> + Send + 'static) {
        let (send, (writer, mut chunks)) = (self.send.clone(), mpsc::unbounded_channel::<Vec<u8>>());
        self.writers.insert(id, writer);
        tokio::spawn(async move {
            let Ok(stream) = stream.await else { return send(TunnelEvent::Close { id }) };
            _ = stream.set_nodelay(true);
            let (mut reader, mut writer) = stream.into_split();
            tokio::spawn(async move {
                while let Some(bytes) = chunks.recv().await
                    && writer.write_all(&bytes).await.is_ok()
                {}
            });
            let mut bytes = vec![0; CHUNK_BYTES];
            while let Ok(count @ 1..) = reader.read(&mut bytes).await {
                send(TunnelEvent::Data { id, base64: BASE64_STANDARD.encode(&bytes[..count]) });
            }
            send(TunnelEvent::Close { id });
        });
    }
}
