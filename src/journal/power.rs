//! What a node or its watchdog asks of the power switch.

use strum::EnumString;
use tokio::sync::oneshot;

use crate::fault::PoweredOffBy;
use crate::model::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum PowerAction {
    Off,
    On,
    Reboot,
}

#[derive(Debug)]
pub struct PowerRequest {
    pub node: Node,
    pub action: PowerAction,
    pub by: PoweredOffBy,
    /// It is told once the node is certainly off, or has been switched on.
    pub done: Option<oneshot::Sender<()>>,
}
