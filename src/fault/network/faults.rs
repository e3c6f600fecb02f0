//! The verbs that cut or disturb links.

use std::time::Duration;

use rand::Rng;
use rand::seq::SliceRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::{EnumDiscriminants, EnumIter};

use super::intercept::InterceptOptions;
use super::rule::{Cut, Degradation, End, LinkEffect, Rule};
use super::shape;
use crate::fault::family::{Context, Description, Family, Impact, InvalidOption, Need};
use crate::fault::kind::FaultKind;
use crate::fault::options::{Bandwidth, Length, Ports, Share, Targets};
use crate::fault::sampler::Aim::{One, Several};
use crate::fault::sampler::Sampler;
use crate::model::Node;
use crate::model::text::{excerpt, listed};

/// A heal waits for the frames that are on their way, so their delay has a limit.
const LONGEST_DELAY_MINUTES: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum NetworkFault {
    /// Cuts each target from every other node.
    Isolate(CutOptions),
    /// Cuts the targets, as one side, from the rest.
    Partition(CutOptions),
    /// Cuts the links from some nodes to others, in that direction only.
    Cut {
        /// To whom, as in cut = { from = "leader", to = "followers" }
        to: Targets,
        /// Whether the reverse direction is cut too.
        both: Option<bool>,
        /// How many random nodes of `to` keep their links.
        spare: Option<usize>,
        /// Limits the fault to packets from or to these ports.
        ports: Option<Ports>,
        /// Whether packets are dropped, answered with a TCP reset, or held until the heal. The default is to drop them.
        how: Option<Cut>,
    },
    /// Cuts two random halves of the other nodes from each other, so that only the targets reach both.
    Bridge(CutOptions),
    /// Puts the targets in a random circle, in which each reaches only enough neighbours to make a majority.
    Ring(CutOptions),
    /// Puts the targets in a random line, in which each reaches only its neighbours.
    Chain(CutOptions),
    /// Cuts the targets from the clients, including the probes.
    CutClients(CutOptions),
    /// Delays, loses, duplicates or reorders the packets on the targets' links, or limits their bandwidth.
    Slow(SlowOptions),
    /// Drops every segment of the TCP connections that the targets have to other nodes. New connections work.
    DropConnections {
        /// Limits the fault to packets from or to these ports.
        ports: Option<Ports>,
    },
    /// Takes each target's network link down, as a pulled cable does. This cuts it from the clients too.
    LinkDown {},
    /// Holds, drops or duplicates some of the messages that the targets send to other nodes.
    Intercept(InterceptOptions),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CutOptions {
    /// Limits the fault to packets from or to these ports.
    pub ports: Option<Ports>,
    /// Whether packets are dropped, answered with a TCP reset, or held until the heal. The default is to drop them.
    pub how: Option<Cut>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowOptions {
    /// The nodes at the other end of the links. The default is all.
    pub to: Option<Targets>,
    /// Limits the fault to packets from or to these ports.
    pub ports: Option<Ports>,
    /// How long each packet takes.
    pub delay: Option<Length>,
    /// The most by which a packet takes longer than `delay`, at random.
    pub jitter: Option<Length>,
    /// The probability that a packet is dropped.
    pub loss: Option<Share>,
    /// The probability that a packet arrives twice.
    pub duplicate: Option<Share>,
    /// The probability that a packet is held back while later ones pass.
    pub reorder: Option<Share>,
    /// The rate of the link in each direction, as in "100kB/s" or "1Mbit/s".
    pub bandwidth: Option<Bandwidth>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkHeal {
    RestoreLinks,
}

impl NetworkFault {
    /// The rule that puts the fault in force on `nodes`, in a cluster of `all`. `peers` are the nodes of `to`.
    pub fn rule(
        &self,
        all: &[Node],
        nodes: &[Node],
        peers: &[Node],
        failover: Duration,
        random: &mut impl Rng,
    ) -> Rule {
        let (ports, effect) = self.ports_and_effect(failover);
        let mut shuffled = |nodes: &[Node]| {
            let mut nodes = nodes.to_vec();
            nodes.shuffle(random);
            nodes
        };
        let end = |node: &Node| End::Node(node.clone());
        let to_clients = nodes.iter().flat_map(|node| [(end(node), End::Clients), (End::Clients, end(node))]);
        let links = match self {
            Self::Slow(SlowOptions { to: Some(_), .. }) => shape::between(all, nodes, peers),
            Self::Isolate(_) | Self::Slow(_) | Self::DropConnections { .. } | Self::LinkDown {} => {
                shape::isolate(all, nodes)
            }
            Self::Partition(_) => shape::partition(all, nodes),
            Self::Cut { both, spare, .. } => {
                let peers = match spare {
                    None | Some(0) => peers.to_vec(),
                    Some(spare) => shuffled(peers).into_iter().skip(*spare).collect(),
                };
                if *both == Some(true) {
                    shape::between(all, nodes, &peers)
                } else {
                    shape::one_way(all, nodes, &peers)
                }
            }
            Self::Bridge(_) => shape::bridge(&shuffled(all), nodes),
            Self::Ring(_) => shape::ring(&shuffled(nodes)),
            Self::Chain(_) => shape::chain(&shuffled(nodes)),
            Self::Intercept(InterceptOptions { to, .. }) => {
                shape::one_way(all, nodes, if to.is_some() { peers } else { all })
            }
            Self::CutClients(_) => {
                return Rule { links: to_clients.collect(), ports, matching: None, effect };
            }
        };
        let links = links.cuts().map(|(from, to)| (end(from), end(to)));
        Rule {
            links: links.chain(to_clients.filter(|_| *self == Self::LinkDown {})).collect(),
            ports,
            matching: if let Self::Intercept(options) = self { options.matching.clone() } else { None },
            effect,
        }
    }

    fn ports_and_effect(&self, failover: Duration) -> (Vec<u16>, LinkEffect) {
        let (ports, effect) = match self {
            Self::Cut { ports, how, .. }
            | Self::Isolate(CutOptions { ports, how })
            | Self::Partition(CutOptions { ports, how })
            | Self::Bridge(CutOptions { ports, how })
            | Self::Ring(CutOptions { ports, how })
            | Self::Chain(CutOptions { ports, how })
            | Self::CutClients(CutOptions { ports, how }) => {
                (ports, LinkEffect::Cut(how.unwrap_or_default()))
            }
            Self::Slow(options) => (&options.ports, LinkEffect::Degrade(options.degradation(failover))),
            Self::DropConnections { ports } => (ports, LinkEffect::Forget),
            Self::Intercept(options) => {
                (&options.ports, LinkEffect::Intercept(options.interception(failover)))
            }
            Self::LinkDown {} => (&None, LinkEffect::Cut(Cut::Drop)),
        };
        (ports.clone().unwrap_or_default().0, effect)
    }
}

impl SlowOptions {
    pub fn degradation(&self, failover: Duration) -> Degradation {
        let [delay, jitter] =
            [self.delay, self.jitter].map(|time| time.map_or(Duration::ZERO, |time| time.duration(failover)));
        let [loss, duplicate, reorder] =
            [self.loss, self.duplicate, self.reorder].map(|share| share.unwrap_or_default().0);
        let bandwidth = self.bandwidth.as_ref().map(|rate| rate.bytes_per_second);
        Degradation { delay, jitter, loss, duplicate, reorder, bandwidth }
    }

    fn validate(&self, failover: Duration) -> Result<(), InvalidOption> {
        let degradation = self.degradation(failover);
        let delays = [("delay", degradation.delay), ("jitter", degradation.jitter)];
        if let Some((key, _)) =
            delays.into_iter().find(|(_, time)| *time > Duration::from_mins(LONGEST_DELAY_MINUTES))
        {
            let message = format!(
                "a frame is delayed by at most {LONGEST_DELAY_MINUTES} minutes; for longer, cut the link with how = \"hold\""
            );
            return Err(InvalidOption { key, message });
        }
        if degradation == Degradation::default() {
            let message = "this would change nothing; add a `delay`, `jitter`, `loss`, `duplicate`, `reorder` or \
                           `bandwidth` above zero, as in delay = \"50ms\"";
            return Err(InvalidOption { key: "slow", message: message.to_owned() });
        }
        Ok(())
    }
}

impl Family for NetworkFault {
    type Heal = NetworkHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::DropConnections { .. } => FaultKind::DropConnections,
            Self::LinkDown {} => FaultKind::LinkDown,
            Self::Isolate(_)
            | Self::Partition(_)
            | Self::Cut { .. }
            | Self::Bridge(_)
            | Self::Ring(_)
            | Self::Chain(_)
            | Self::CutClients(_)
            | Self::Intercept(_)
            | Self::Slow(_) => FaultKind::Network,
        }
    }

    fn impact(&self) -> Impact {
        Impact::Links
    }

    fn heal(&self) -> Option<NetworkHeal> {
        Some(NetworkHeal::RestoreLinks)
    }

    fn needs(&self, failover: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        Ok(match self {
            Self::Cut { spare: Some(spare @ 1..), .. } => {
                vec![Need::Peers {
                    count: spare.saturating_add(1),
                    fault_name: format!("a cut that spares {spare}"),
                }]
            }
            Self::Isolate(_) | Self::Cut { .. } | Self::DropConnections { .. } => vec![Need::TwoNodes],
            Self::Partition(_) => vec![Need::TwoNodes, Need::OtherSide],
            Self::Bridge(_) => {
                vec![Need::OtherNodes { count: 2, why: "a bridge needs other nodes for its two sides" }]
            }
            Self::Ring(_) => {
                vec![Need::Targets { count: shape::SMALLEST_RING, fault_name: "a ring".to_owned() }]
            }
            Self::Chain(_) => vec![Need::Targets { count: 3, fault_name: "a chain".to_owned() }],
            Self::CutClients(_) | Self::LinkDown {} => Vec::new(),
            Self::Intercept(options) => options.validate().map(|()| vec![Need::TwoNodes])?,
            Self::Slow(options) => options.validate(failover).map(|()| vec![Need::TwoNodes])?,
        })
    }

    fn peers(&self) -> Option<&Targets> {
        if let Self::Cut { to, .. }
        | Self::Slow(SlowOptions { to: Some(to), .. })
        | Self::Intercept(InterceptOptions { to: Some(to), .. }) = self
        {
            Some(to)
        } else {
            None
        }
    }

    fn describe(&self, context: &Context) -> Description {
        let Context { nodes, was, .. } = context;
        let (ports, effect) = self.ports_and_effect(context.failover);
        let peers = if self.peers() == Some(&"support".into()) { "the support nodes" } else { "some nodes" };
        let (shape, happened) = match self {
            Self::Isolate(_) | Self::Partition(_) => {
                let clients = if context.spares_clients { ", but not from the clients" } else { "" };
                ("partition", format!("{was} cut off from the other nodes{clients}"))
            }
            Self::Cut { both: Some(true), .. } => ("cut links", format!("{was} cut off from {peers}")),
            Self::Cut { .. } => ("one-way cut", format!("could no longer be heard by {peers}")),
            Self::Bridge(_) => {
                ("bridge", "became the only link between two sides of the other nodes".to_owned())
            }
            Self::Ring(_) => ("ring", "could each reach only their nearest in a ring".to_owned()),
            Self::Chain(_) => ("chain", "could each reach only their neighbours in a line".to_owned()),
            Self::CutClients(_) => ("cut clients", format!("{was} cut off from the clients")),
            Self::DropConnections { .. } => {
                ("connections dropped", "silently lost all open connections to other nodes".to_owned())
            }
            Self::Intercept(options) => {
                let (label, messages) = options.in_words();
                (label, format!("sent {messages}"))
            }
            Self::LinkDown {} => ("link down", "lost the carrier".to_owned()),
            Self::Slow(SlowOptions { bandwidth: Some(rate), to, .. }) => {
                let (rate, to) =
                    (excerpt(&String::from(rate.clone()), 30), to.as_ref().map(|_| format!(" to {peers}")));
                ("narrow", format!("had links of only {rate}{}", to.unwrap_or_default()))
            }
            Self::Slow(SlowOptions { to: Some(_), .. }) => {
                ("slow", format!("had slow or unreliable links to {peers}"))
            }
            Self::Slow(_) => ("slow", "had slow or unreliable links".to_owned()),
        };
        let (how, consequence) = match effect {
            LinkEffect::Cut(Cut::Reset) => (Some("reset"), " Connections were reset."),
            LinkEffect::Cut(Cut::Hold) => (Some("hold"), " Packets were held until the heal."),
            LinkEffect::Cut(Cut::Drop)
            | LinkEffect::Degrade(_)
            | LinkEffect::Forget
            | LinkEffect::Intercept(_) => (None, ""),
        };
        let terms = how.map(String::from).into_iter().chain(ports.iter().map(|port| format!("port {port}")));
        let details = match (Vec::from_iter(terms).join(", "), self) {
            (terms, _) if !terms.is_empty() => Some(excerpt(&format!("{shape} ({terms})"), 70)),
            (_, Self::Isolate(_) | Self::Partition(_)) => None,
            _ => Some(shape.to_owned()),
        };
        let scope = match ports.len() {
            0 => String::new(),
            count => format!("On {} {} only, ", if count == 1 { "port" } else { "ports" }, listed(&ports, 5)),
        };
        Description {
            f: "partition",
            fields: json!({"what": details}),
            summary: details
                .as_ref()
                .map_or(format!("partition {nodes}"), |details| format!("links of {nodes}: {details}")),
            label: details.unwrap_or("cut off".to_owned()),
            sentence: format!("{scope}{nodes} {happened}.{consequence}"),
        }
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        let how = sampler.pick(&[None, None, Some(Cut::Hold), Some(Cut::Reset)]);
        let (plain, varied) = (CutOptions::default(), CutOptions { ports: None, how });
        let cut = |to, both, how| Self::Cut { to, both, how, spare: None, ports: None };
        match verb {
            Verb::Isolate => {
                vec![
                    (sampler.targets(One), Self::Isolate(varied)),
                    (sampler.targets(Several), Self::Isolate(plain)),
                ]
            }
            Verb::Partition => {
                vec![(sampler.pick(&["minority", "minority-with-leader"]).into(), Self::Partition(varied))]
            }
            Verb::Cut => vec![
                (sampler.targets(One), cut("all".into(), None, how)),
                ("all".into(), cut(sampler.targets(One), None, how)),
                (sampler.targets(One), cut(sampler.targets(Several), Some(true), None)),
            ],
            Verb::Bridge => sampler.aimed(&[One], Self::Bridge(plain)),
            Verb::Ring => vec![("all".into(), Self::Ring(plain))],
            Verb::Chain => vec![("all".into(), Self::Chain(plain))],
            // A hunt aims an interception at the messages that it has seen, and never at random.
            Verb::CutClients | Verb::Intercept => Vec::new(),
            Verb::DropConnections => sampler.aimed(&[One, Several], Self::DropConnections { ports: None }),
            Verb::LinkDown => sampler.aimed(&[One], Self::LinkDown {}),
            Verb::Slow => {
                let (time, none) = (Some(sampler.short_time()), SlowOptions::default);
                let noisy = sampler.pick(&[
                    SlowOptions { jitter: time, loss: Some(Share(0.2)), ..none() },
                    SlowOptions { jitter: time, duplicate: Some(Share(0.3)), ..none() },
                    SlowOptions { jitter: time, reorder: Some(Share(0.3)), ..none() },
                    SlowOptions { bandwidth: "10kB/s".to_owned().try_into().ok(), ..none() },
                ]);
                let late = SlowOptions { delay: time, ..none() };
                vec![(sampler.targets(Several), Self::Slow(late)), ("all".into(), Self::Slow(noisy))]
            }
        }
    }
}

impl NetworkHeal {
    pub fn describe(&self, context: &Context) -> Description {
        let sentence = match context.leaves_bad_links {
            true => "Some links were healed, while others stayed cut or disturbed.",
            false => "All links between nodes were healed.",
        };
        let summary = format!("heal {}", context.nodes).trim_end().to_owned();
        Description { f: "heal", summary, sentence: sentence.to_owned(), ..Description::default() }
    }
}
