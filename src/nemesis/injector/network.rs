//! Cuts, disturbs and heals links.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::agent::protocol::Request;
use crate::fault::network::{Connectivity, Cut, End, LinkEffect, NetworkFault};
use crate::fault::{Action, ActiveFault, Change, ChangeId, Fault, FaultKind, Heal, Impact};
use crate::model::{Node, duration};
use crate::nemesis::context::{MOMENT_TIMEOUT, Nemesis, Scope, Victims};
use crate::workload::CLIENTS_IP;

/// How long a datagram gets to cross a healed link, in real time, even under heavy load.
const DATAGRAM_TIMEOUT: Duration = Duration::from_secs(2);

/// How long the kernel gets to tell a node's programs of a change of its carrier, in real time.
const CARRIER_TIMEOUT: Duration = Duration::from_secs(5);

/// A fault lands when it affects a frame of the system's own, since one that nothing crosses tests nothing.
pub async fn inject(
    nemesis: &mut Nemesis<'_>,
    fault: &NetworkFault,
    victims: &mut Victims,
) -> Result<Option<ChangeId>> {
    let (workload, nodes) = (nemesis.workload, victims.sorted());
    let rule = fault.rule(&workload.nodes(), &nodes, &victims.peers, workload.failover, &mut nemesis.random);
    if rule.links.is_empty() {
        return Ok(None);
    }
    let rules = nemesis.rules.values().map(|(_, rule)| rule).chain([&rule]);
    let network = Some(Connectivity::under(rules, workload.tolerated_delay));
    let change = nemesis
        .journal
        .begin(Change { network, ..Change::new(Action::Inject(Fault::Network(fault.clone())), nodes) });
    let limit = match fault {
        NetworkFault::Intercept(options) => {
            options.within.unwrap_or(MOMENT_TIMEOUT).duration(workload.failover)
        }
        _ => workload.failover * 2,
    };
    let id = nemesis.network.add_rule(&rule);
    let within = duration::rounded(limit);
    let unplugs = *fault == NetworkFault::LinkDown {};
    let has_landed = if unplugs {
        nemesis.unplugged.extend(change.nodes.iter().map(|node| (node.clone(), change.id)));
        set_carriers(nemesis, &change.nodes, false).await?
    } else {
        nemesis.poll(limit, || nemesis.network.has_affected(id)).await
    };
    if let LinkEffect::Intercept(_) = rule.effect {
        let (sender, receiver) = nemesis.network.first_intercepted(id).map(Into::into).unzip();
        (victims.in_plan_order, victims.peers) = (Vec::from_iter(sender), Vec::from_iter(receiver));
    }
    let seen = match (has_landed, rule.effect) {
        (_, LinkEffect::Intercept(_)) => match (&victims.in_plan_order[..], &victims.peers[..]) {
            ([sender], [receiver]) => Ok(format!("it took a message from {sender} to {receiver}")),
            _ => Err(format!("no such message was sent within {within}")),
        },
        (true, _) if unplugs => Ok("the interface reports no carrier".to_owned()),
        (false, _) if unplugs => Err("the interface still reports a carrier".to_owned()),
        (false, LinkEffect::Forget) => Err(format!("no open connection was used within {within}")),
        (true, LinkEffect::Cut(Cut::Drop | Cut::Reset) | LinkEffect::Forget) => {
            Ok("frames were dropped".to_owned())
        }
        (true, LinkEffect::Cut(Cut::Hold)) => Ok("frames were held".to_owned()),
        (true, LinkEffect::Degrade(_)) => Ok("frames were disturbed".to_owned()),
        (false, LinkEffect::Cut(_)) => Err(format!("the nodes sent nothing across it within {within}")),
        (false, LinkEffect::Degrade(_)) => Err(format!("it met no frame within {within}")),
    };
    nemesis.rules.insert(change.id, (id, rule));
    nemesis.journal.end(&change, seen);
    Ok(Some(change.id))
}

/// Says whether each of `nodes` has come to see the change.
async fn set_carriers(nemesis: &Nemesis<'_>, nodes: &[Node], has_carrier: bool) -> Result<bool> {
    nodes.iter().try_for_each(|node| nemesis.network.set_carrier(node, has_carrier))?;
    let (clock, began) = (nemesis.journal.clock, nemesis.journal.clock.now());
    while nemesis
        .agents
        .request(nodes, &Request::Carrier)
        .await?
        .iter()
        .any(|it| it.has_carrier != has_carrier)
    {
        if clock.since(began) > clock.to_cluster_time(CARRIER_TIMEOUT) {
            return Ok(false);
        }
        nemesis.pause_between_polls().await;
    }
    Ok(true)
}

/// Returns the nodes that no fault keeps unplugged any more. Such a fault covers a node's link to the clients.
fn take_replugged(nemesis: &mut Nemesis<'_>) -> Vec<Node> {
    let Nemesis { unplugged, rules, .. } = nemesis;
    let is_lifted = |(node, fault): &mut (Node, ChangeId)| {
        rules
            .get(fault)
            .is_none_or(|(_, rule)| !rule.links.contains(&(End::Node(node.clone()), End::Clients)))
    };
    let mut nodes = Vec::from_iter(unplugged.extract_if(.., is_lifted).map(|(node, _)| node));
    nodes.retain(|node| unplugged.iter().all(|(other, _)| other != node));
    nodes
}

/// Heals the links in a scope as one change, whose `nodes` are those that are no longer the target of any network
/// fault. The system may be backing off, so each healed link is tested with a datagram of ours.
pub async fn heal(nemesis: &mut Nemesis<'_>, scope: Scope<'_>) -> Result<Option<ChangeId>> {
    nemesis.note_late_landings("it met frames later on", |active| {
        let rule =
            nemesis.rules.get(&active.change.id).filter(|_| active.fault.kind() != FaultKind::LinkDown);
        rule.is_some_and(|(id, _)| nemesis.network.has_affected(*id))
    });
    let mut lifted = Vec::new();
    for (fault, (id, rule)) in &mut nemesis.rules {
        let is_in_scope = |(from, to): &(End, End)| match scope {
            Scope::All => true,
            Scope::Fault(_, one) => one == Some(*fault),
            Scope::Among(nodes) => from.node().into_iter().chain(to.node()).all(|node| nodes.contains(node)),
        };
        lifted.extend(rule.links.extract_if(.., is_in_scope).map(|link| (*id, link)));
    }
    if lifted.is_empty() {
        return Ok(None);
    }
    let ends = Vec::from_iter(
        nemesis.rules.extract_if(.., |_, (_, rule)| rule.links.is_empty()).map(|(fault, _)| fault),
    );
    let nodes = nemesis.state(|state| {
        let targets = || state.unhealed().filter(|active| active.impact == Impact::Links);
        let lasts = |active: &&ActiveFault| {
            !ends.contains(&active.change.id)
                && !matches!(scope, Scope::Among(nodes) if nodes.contains(&active.node))
        };
        let freed = targets().filter(|active| targets().filter(lasts).all(|other| other.node != active.node));
        Vec::from_iter(BTreeSet::from_iter(freed.map(|active| active.node.clone())))
    });
    let replugged = take_replugged(nemesis);
    let rules = || nemesis.rules.values().map(|(_, rule)| rule);
    let network = Some(Connectivity::under(rules(), nemesis.workload.tolerated_delay));
    let change =
        nemesis.journal.begin(Change { ends, network, ..Change::new(Action::Heal(Heal::LINKS), nodes) });
    // A link is not whole while its frames still queue behind those that were delayed.
    let delayed_for = nemesis.network.lift_links(&lifted);
    set_carriers(nemesis, &replugged, true).await?;
    if !delayed_for.is_zero() {
        nemesis.sleep(nemesis.journal.clock.to_cluster_time(delayed_for)).await;
    }
    let is_open =
        |link: &&(End, End)| rules().all(|rule| !rule.stops_everything() || !rule.links.contains(link));
    let seen =
        match test_links(nemesis, lifted.iter().map(|(_, link)| link).filter(is_open).collect()).await? {
            true => Ok("frames crossed every healed link".to_owned()),
            false => Err("a healed link carried no frame".to_owned()),
        };
    nemesis.journal.end(&change, seen);
    Ok(Some(change.id))
}

/// Says whether a datagram crossed each of `links` that begins at a node.
async fn test_links(nemesis: &Nemesis<'_>, mut links: BTreeSet<&(End, End)>) -> Result<bool> {
    links.retain(|(from, _)| *from != End::Clients);
    let counts = || links.iter().map(|(from, to)| nemesis.network.test_datagrams(from, to));
    let before = Vec::from_iter(counts());
    let address = |end: &End| end.node().map_or(CLIENTS_IP, |node| nemesis.workload.current(node).ip);
    for row in Vec::from_iter(&links).chunk_by(|a, b| a.0 == b.0) {
        let request = Request::Ping(row.iter().map(|(_, to)| address(to)).collect());
        nemesis.agents.request(row[0].0.node().cloned().as_slice(), &request).await?;
    }
    let all_crossed = || counts().zip(&before).all(|(now, before)| now > *before);
    Ok(nemesis.poll(nemesis.journal.clock.to_cluster_time(DATAGRAM_TIMEOUT), all_crossed).await)
}
