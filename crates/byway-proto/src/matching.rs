//! Tag matching: which posted receive gets a message, and which held message a receive gets.
//!
//! Both answers are "the oldest that fits". An exact source and tag is found in constant time
//! however many entries wait, and nothing is allocated once a queue has reached its size.

use slab::Slab;

/// What a message is addressed by, or what a receive asks for. `None` asks for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The message space. It is never a wildcard.
    pub context: u32,
    /// The sending rank.
    pub source: Option<u32>,
    /// The user's tag.
    pub tag: Option<u64>,
}

impl Key {
    #[inline]
    fn accepts(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.source.is_none() || self.source == message.source)
            && (self.tag.is_none() || self.tag == message.tag)
    }

    #[inline]
    fn hash(&self) -> usize {
        let who = u64::from(self.context) << 32 | u64::from(self.source.unwrap_or(u32::MAX));
        let mixed = who.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ self.tag.unwrap_or(u64::MAX);
        let wide = u128::from(mixed) * 0x9e37_79b9_7f4a_7c15;
        (wide as u64 ^ (wide >> 64) as u64) as usize
    }
}

/// An entry's place in a [`Queue`], valid until the entry is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(u32);

const NIL: u32 = u32::MAX;
/// The list of all entries.
const ALL: usize = 0;
/// The list of the entries in one bucket.
const BUCKET: usize = 1;

/// A node's neighbours. For a list, `next` is its first node and `previous` its last.
#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

const EMPTY: Links = Links { previous: NIL, next: NIL };

struct Node<T> {
    key: Key,
    age: u64,
    value: T,
    links: [Links; 2],
}

/// Posted receives or held messages, each on two lists that are sorted by age.
pub struct Queue<T> {
    nodes: Slab<Node<T>>,
    all: Links,
    buckets: Vec<Links>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { nodes: Slab::new(), all: EMPTY, buckets: vec![EMPTY; 64] }
    }
}

impl<T: Copy> Queue<T> {
    /// Whether nothing waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.next == NIL
    }

    /// Adds an entry. Lower ages match first, so an entry that is put back regains its place.
    #[inline]
    pub fn insert(&mut self, key: Key, age: u64, value: T) -> Handle {
        if self.nodes.len() >= self.buckets.len() {
            self.grow();
        }
        let at = self.nodes.insert(Node { key, age, value, links: [EMPTY; 2] }) as u32;
        let bucket = self.bucket(&key);
        link(&mut self.nodes, &mut self.all, ALL, at);
        link(&mut self.nodes, &mut self.buckets[bucket], BUCKET, at);
        Handle(at)
    }

    /// Takes an entry out.
    #[inline]
    pub fn remove(&mut self, handle: Handle) -> T {
        let node = self.nodes.remove(handle.0 as usize);
        let bucket = self.bucket(&node.key);
        unlink(&mut self.nodes, &mut self.all, ALL, node.links[ALL]);
        unlink(&mut self.nodes, &mut self.buckets[bucket], BUCKET, node.links[BUCKET]);
        node.value
    }

    /// Among posted receives, the oldest that accepts `message`.
    #[inline]
    pub fn receive_for(&self, message: &Key) -> Option<(Handle, T)> {
        let oldest = self.nodes.get(self.all.next as usize)?;
        if oldest.key.accepts(message) {
            return Some(self.entry(self.all.next));
        }
        let patterns = [message.source, None]
            .into_iter()
            .flat_map(|source| [message.tag, None].map(|tag| Key { source, tag, ..*message }));
        let found = patterns.filter_map(|key| self.exactly(&key));
        found.min_by_key(|&at| self.nodes[at as usize].age).map(|at| self.entry(at))
    }

    /// Among held messages, the oldest that `receive` accepts.
    #[inline]
    pub fn message_for(&self, receive: &Key) -> Option<(Handle, T)> {
        let found = if self.is_empty() {
            None
        } else if receive.source.is_some() && receive.tag.is_some() {
            self.exactly(receive)
        } else {
            self.find(self.all, ALL, |key| receive.accepts(key))
        };
        found.map(|at| self.entry(at))
    }

    #[inline]
    fn entry(&self, at: u32) -> (Handle, T) {
        (Handle(at), self.nodes[at as usize].value)
    }

    #[inline]
    fn bucket(&self, key: &Key) -> usize {
        key.hash() & (self.buckets.len() - 1)
    }

    fn exactly(&self, key: &Key) -> Option<u32> {
        self.find(self.buckets[self.bucket(key)], BUCKET, |other| other == key)
    }

    fn find(&self, list: Links, which: usize, wanted: impl Fn(&Key) -> bool) -> Option<u32> {
        let mut at = list.next;
        while let Some(node) = self.nodes.get(at as usize) {
            if wanted(&node.key) {
                return Some(at);
            }
            at = node.links[which].next;
        }
        None
    }

    #[cold]
    fn grow(&mut self) {
        self.buckets = vec![EMPTY; self.buckets.len() * 4];
        let mut at = self.all.next;
        while let Some(node) = self.nodes.get(at as usize) {
            let (bucket, next) = (self.bucket(&node.key), node.links[ALL].next);
            link(&mut self.nodes, &mut self.buckets[bucket], BUCKET, at);
            at = next;
        }
    }
}

#[inline]
fn link<T>(nodes: &mut Slab<Node<T>>, list: &mut Links, which: usize, at: u32) {
    let age = nodes[at as usize].age;
    let (mut previous, mut next) = (list.previous, NIL);
    while let Some(younger) = nodes.get(previous as usize).filter(|node| node.age > age) {
        (next, previous) = (previous, younger.links[which].previous);
    }
    nodes[at as usize].links[which] = Links { previous, next };
    neighbour(nodes, list, which, previous).next = at;
    neighbour(nodes, list, which, next).previous = at;
}

#[inline]
fn unlink<T>(nodes: &mut Slab<Node<T>>, list: &mut Links, which: usize, links: Links) {
    neighbour(nodes, list, which, links.previous).next = links.next;
    neighbour(nodes, list, which, links.next).previous = links.previous;
}

/// The links of node `at`, or of the list itself past either end.
#[inline]
fn neighbour<'a, T>(
    nodes: &'a mut Slab<Node<T>>,
    list: &'a mut Links,
    which: usize,
    at: u32,
) -> &'a mut Links {
    if at == NIL { list } else { &mut nodes[at as usize].links[which] }
}

#[cfg(test)]
mod tests {
    use proptest::option::weighted;
    use proptest::prelude::*;

    use super::*;

    fn key(exact: f64) -> impl Strategy<Value = Key> {
        (0..2u32, weighted(exact, 0..3u32), weighted(exact, 0..40u64))
            .prop_map(|(context, source, tag)| Key { context, source, tag })
    }

    fn exact(key: Key) -> Key {
        Key { source: key.source.or(Some(0)), tag: key.tag.or(Some(0)), ..key }
    }

    proptest! {
        /// The model is a plain list, searched for the lowest age. Ages are random, so most
        /// insertions are put-backs.
        #[test]
        fn queues_agree_with_a_linear_search(
            of_receives in any::<bool>(),
            steps in prop::collection::vec((0..3u8, key(0.8), any::<u64>()), 0..600),
        ) {
            let (mut queue, mut model) = (Queue::default(), Vec::<(u64, Key)>::new());
            for (action, key, age) in steps {
                if action > 0 {
                    let key = if of_receives { key } else { exact(key) };
                    queue.insert(key, age, age);
                    model.push((age, key));
                    continue;
                }
                let fits = |entry: &Key| match of_receives {
                    true => entry.accepts(&exact(key)),
                    false => key.accepts(entry),
                };
                let expected = model.iter().filter(|e| fits(&e.1)).map(|e| e.0).min();
                let found = match of_receives {
                    true => queue.receive_for(&exact(key)),
                    false => queue.message_for(&key),
                };
                prop_assert_eq!(found.map(|(handle, _)| queue.remove(handle)), expected);
                model.retain(|e| Some(e.0) != expected);
                prop_assert_eq!(queue.is_empty(), model.is_empty());
            }
        }
    }

    #[test]
    fn wildcards_never_cross_contexts() {
        let mut held = Queue::default();
        held.insert(Key { context: 1, source: Some(0), tag: Some(0) }, 0, ());
        let any = |context| Key { context, source: None, tag: None };
        assert!(held.message_for(&any(0)).is_none());
        assert!(held.message_for(&any(1)).is_some());
    }
}
