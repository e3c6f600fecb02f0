//! Sorts the messages between nodes into classes, without knowing their protocol. Pure.
//!
//! Text is known by its words. In a binary protocol, the type of a message is taken to be the first byte that has a few
//! values, and that is neither a node's number, nor a counter, nor a length. If there is none, only sizes are left.

use std::collections::{BTreeSet, HashMap};

use super::switch::SeenMessage;
use crate::fault::occurrence::{Occurrence, Shape, words};

/// A type is sought in this many leading bytes, and has at most this many values.
const HEADER_BYTES: usize = 24;
const MAX_TYPES: usize = 24;

/// Text may follow a binary header of up to this length.
const TEXT_PREFIX_BYTES: usize = 8;

/// Linux gives clients their ports from here on.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// The messages of one format: the server's port, and whether they are sent to it.
type Channel = (Option<u16>, bool);

#[derive(Default)]
pub struct Classifier {
    channels: HashMap<Channel, [Column; HEADER_BYTES]>,
}

/// What is known of the bytes at one offset.
#[derive(Default)]
struct Column {
    values: BTreeSet<u8>,
    last_by_sender: HashMap<usize, u8>,
    last_by_receiver: HashMap<usize, u8>,
    /// Whether it has gone down for some sender, which neither a sender's number nor its epoch does.
    has_fallen: bool,
    varies_for_a_receiver: bool,
    /// Its differences from the message's size. A length has only one.
    size_differences: BTreeSet<u8>,
}

impl Column {
    fn add(&mut self, message: &SeenMessage, value: u8) {
        if self.values.len() > MAX_TYPES {
            return;
        }
        self.values.insert(value);
        self.has_fallen |= self.last_by_sender.insert(message.link.0, value) > Some(value);
        self.varies_for_a_receiver |=
            self.last_by_receiver.insert(message.link.1, value).is_some_and(|last| last != value);
        self.size_differences.insert((message.size as u8).wrapping_sub(value));
    }

    fn is_type(&self) -> bool {
        self.values.len() <= MAX_TYPES
            && self.has_fallen
            && self.varies_for_a_receiver
            && self.size_differences.len() > 1
    }
}

impl Classifier {
    /// Learns from all of `messages`, and then returns the class of each.
    pub fn classify(&mut self, messages: &[SeenMessage]) -> Vec<Occurrence> {
        for message in messages.iter().filter(|message| text(message).is_none() && !is_chunk(message)) {
            let columns = self.channels.entry(channel(message)).or_default();
            columns.iter_mut().zip(&message.head).for_each(|(column, value)| column.add(message, *value));
        }
        messages
            .iter()
            .map(|message| Occurrence::Message {
                port: channel(message).0,
                is_datagram: message.is_datagram,
                shape: self.shape(message),
            })
            .collect()
    }

    fn shape(&self, message: &SeenMessage) -> Shape {
        let words = text(message).map(words);
        if let Some(words) = words.clone().filter(|words| !words.is_empty() && !is_chunk(message)) {
            return Shape::Words(words);
        }
        let columns = self.channels.get(&channel(message)).filter(|_| words.is_none() && !is_chunk(message));
        let offset = columns.and_then(|columns| columns.iter().position(Column::is_type));
        match offset.and_then(|offset| Some((offset, *message.head.get(offset)?))) {
            Some((offset, value)) => Shape::Byte { offset, value },
            None => {
                // Each doubling of the size has four classes.
                let width = 1 << message.size.ilog2().saturating_sub(2);
                let least = message.size / width * width;
                Shape::Sizes([least, least + width - 1])
            }
        }
    }
}

fn channel(message: &SeenMessage) -> Channel {
    let [source, destination] = message.ports;
    (Some(source.min(destination)).filter(|port| *port < FIRST_EPHEMERAL_PORT), destination <= source)
}

/// Whether it begins with a length in hexadecimal digits on a line of its own. What follows then has no fixed offset.
fn is_chunk(message: &SeenMessage) -> bool {
    let digits = message.head.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    (1..=TEXT_PREFIX_BYTES).contains(&digits) && message.head[digits..].starts_with(b"\r\n")
}

/// The whole words of a message that is text.
fn text(message: &SeenMessage) -> Option<&[u8]> {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let head = &message.head[..];
    // The last byte of a length may happen to be a letter.
    let start =
        head.iter().take(TEXT_PREFIX_BYTES).rposition(|byte| !is_text(byte)).map_or(0, |last| last + 2);
    let mut text =
        head.get(start..).filter(|text| !text.is_empty() && text.iter().take(HEADER_BYTES).all(is_text))?;
    if start > 0 {
        text = &text[text.iter().position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')?..];
    }
    // What a list holds, and which message follows in the same segment, differs from one time to the next.
    let ends = |place: &usize| {
        !is_text(&text[*place]) || text[*place] == b'[' && *place > 1 || text[*place..].starts_with(b"}\n")
    };
    let end = (0..text.len()).find(ends);
    // The last word of a long message is cut off.
    let cut = (message.size > head.len())
        .then(|| text.iter().rposition(|byte| !byte.is_ascii_alphanumeric()))
        .flatten();
    Some(&text[..end.or(cut).unwrap_or(text.len())])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn shapes(messages: impl Iterator<Item = ((usize, usize), Vec<u8>)>) -> BTreeSet<Shape> {
        let seen = |(link, head): (_, Vec<u8>)| SeenMessage {
            time: Duration::ZERO,
            link,
            ports: [40_000, 7000],
            is_datagram: false,
            size: head.len(),
            head,
        };
        let classes = Classifier::default().classify(&Vec::from_iter(messages.map(seen)));
        let shape = |class| match class {
            Occurrence::Message { port: Some(7000), shape, .. } => shape,
            other => panic!("{other:?}"),
        };
        classes.into_iter().map(shape).collect()
    }

    /// Sixty messages among three nodes, each with a number that counts up and a type from 0 to 3.
    fn traffic(
        encode: impl Fn(u8, u8, (usize, usize)) -> Vec<u8>,
    ) -> impl Iterator<Item = ((usize, usize), Vec<u8>)> {
        (0..60u8).map(move |number| {
            let link = (usize::from(number % 3), usize::from((number + 1 + number / 30) % 3));
            (link, encode(number, number * 3 % 4, link))
        })
    }

    #[test]
    fn the_type_is_found_behind_a_length_two_node_numbers_and_an_epoch() {
        let encode = |number: u8, kind: u8, (from, to): (usize, usize)| {
            let padding = vec![0; usize::from(kind) * 2];
            [vec![0, padding.len() as u8, from as u8, to as u8, number / 10, kind, number], padding].concat()
        };
        assert_eq!(shapes(traffic(encode)), (0..4).map(|value| Shape::Byte { offset: 5, value }).collect());
    }

    #[test]
    fn text_behind_a_length_is_known_by_its_words_even_if_the_length_is_a_letter() {
        let encode = |number: u8, kind: u8, _| {
            let text = format!(
                r#"{{"t":"{}","n":{number},"e":["{}"]}}"#,
                ["ask", "grant"][usize::from(kind % 2)],
                ["a", "b"][usize::from(kind / 2)]
            );
            [&[0, 0, 0, 40 + number], text.as_bytes()].concat()
        };
        let expected =
            ["ask", "grant"].map(|word| Shape::Words(["t", word, "n", "e"].map(String::from).into()));
        assert_eq!(shapes(traffic(encode)), expected.into());
    }

    #[test]
    fn the_digits_of_a_chunks_length_are_not_taken_for_a_type() {
        let encode = |_, kind: u8, _| {
            let length = [36, 36, 36, 66][usize::from(kind)];
            [format!("{length:x}\r\n").into_bytes(), vec![0; length]].concat()
        };
        assert_eq!(shapes(traffic(encode)), [[40, 47], [64, 79]].map(Shape::Sizes).into());
    }

    #[test]
    fn encrypted_records_are_known_by_their_sizes() {
        let encode = |number: u8, kind: u8, _| {
            let length = [35, 35, 70, 200][usize::from(kind)];
            let noise = (0..length)
                .map(|place: u8| number.wrapping_mul(167).wrapping_add(place.wrapping_mul(59)) | 0x80);
            [0x17, 3, 3, 0, length].into_iter().chain(noise).collect()
        };
        assert_eq!(shapes(traffic(encode)), [[40, 47], [64, 79], [192, 223]].map(Shape::Sizes).into());
    }
}
