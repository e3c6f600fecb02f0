//! Carries openraft's calls between nodes, over TCP: a line of JSON out, and a line back.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{io, iter};

use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetwork, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::{NodeId, PEER_PORT, Raft, Types};

/// With openraft's default of 500 ms, a restarted follower could campaign before its leader tried it again.
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// A connection that is silent for this long is closed, so that none waits out TCP's back-off after a cut.
const GIVE_UP_AFTER: Duration = Duration::from_millis(500);

type CallResult<T, E = RaftError<NodeId>> = Result<T, RPCError<NodeId, BasicNode, E>>;

#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<NodeId>),
    Snapshot(InstallSnapshotRequest<Types>),
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    async fn send(&mut self, message: impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(&message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// Answers the calls of other nodes.
pub async fn serve(listener: TcpListener, raft: Raft) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        // An error ends only its connection, which is how the caller learns of it.
        tokio::spawn(answer(stream, raft.clone()));
    }
}

async fn answer(stream: TcpStream, raft: Raft) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut connection = Connection::new(stream)?;
    loop {
        match connection.receive().await? {
            Call::Append(request) => connection.send(raft.append_entries(request).await?).await?,
            Call::Vote(request) => connection.send(raft.vote(request).await?).await?,
            Call::Snapshot(request) => connection.send(raft.install_snapshot(request).await).await?,
        }
    }
}

pub struct Network;

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, node: &BasicNode) -> Peer {
        Peer { id, host: node.addr.clone(), idle: Arc::default() }
    }
}

pub struct Peer {
    id: NodeId,
    host: String,
    idle: Arc<Mutex<Option<Connection>>>,
}

impl Peer {
    /// openraft drops a call after one heartbeat interval. A separate task takes the late reply and keeps the
    /// connection: on a slow link, a handshake and a call together would never fit in that time.
    async fn call<T: DeserializeOwned + Send + 'static>(&mut self, call: Call) -> io::Result<T> {
        let (host, idle) = (self.host.clone(), self.idle.clone());
        let exchange = async move {
            let kept = idle.lock().await.take();
            let mut connection = match kept {
                Some(connection) => connection,
                None => Connection::new(TcpStream::connect((host, PEER_PORT)).await?)?,
            };
            connection.send(call).await?;
            let reply = connection.receive().await?;
            *idle.lock().await = Some(connection);
            Ok(reply)
        };
        tokio::spawn(timeout(GIVE_UP_AFTER, exchange)).await??
    }
}

impl RaftNetwork<Types> for Peer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> CallResult<AppendEntriesResponse<NodeId>> {
        self.call(Call::Append(request)).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn vote(&mut self, request: VoteRequest<NodeId>, _: RPCOption) -> CallResult<VoteResponse<NodeId>> {
        self.call(Call::Vote(request)).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> CallResult<InstallSnapshotResponse<NodeId>, RaftError<NodeId, InstallSnapshotError>> {
        // The sender must see a refusal, since it then starts again from the first chunk.
        let reply: Result<_, _> =
            self.call(Call::Snapshot(request)).await.map_err(|error| Unreachable::new(&error))?;
        reply.map_err(|error| RemoteError::new(self.id, error).into())
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(iter::repeat(RETRY_AFTER))
    }
}
