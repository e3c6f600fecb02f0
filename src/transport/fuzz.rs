//! Parses arbitrary bytes as a reply in each protocol that we parse ourselves.

use bytes::Bytes;
use futures_util::FutureExt;

use super::http;
use super::redis::{self, Refusal, Replies};
use super::zookeeper::Response;

pub fn replies(bytes: &[u8]) {
    let key = "k".to_owned();
    let commands = vec![vec!["GET".to_owned(), key.clone()]; 2];
    let redis = Replies::read(bytes, commands.len(), None, 1 << 20).now_or_never().expect("no read waits");
    let redis = redis.map(|Replies { values, first_error, .. }| {
        assert_eq!(values.len(), commands.len());
        Refusal::find(&commands, &values, &key);
        redis::reply(values, first_error.as_deref())
    });
    let response = || Response::parse(Bytes::copy_from_slice(bytes), 1);
    let zookeeper = [
        response().and_then(Response::into_create_reply),
        response().and_then(Response::into_children_reply),
    ];
    for reply in zookeeper.into_iter().chain([redis]).flatten().chain([http::reply(200, bytes)]) {
        assert!(reply.variables.is_object());
        assert!(reply.summary("json.role == 'leader'", 80).chars().count() <= 81);
    }
}
