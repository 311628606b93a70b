//! Tag matching: which posted receive gets a message, and which held message a receive gets.
//!
//! Both answers are "the oldest that fits". An exact source and tag is found in constant time
//! however many entries wait, and nothing is allocated once a queue has reached its size. Mostly
//! the oldest entry is the answer, so entries are hashed only once it has not been.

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
    hashed: bool,
}

/// Posted receives or held messages, each on two lists that are sorted by age.
pub struct Queue<T> {
    nodes: Slab<Node<T>>,
    all: Links,
    buckets: Vec<Links>,
    /// How many entries are in no bucket yet.
    unhashed: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { nodes: Slab::new(), all: EMPTY, buckets: vec![EMPTY; 64], unhashed: 0 }
    }
}

impl<T: Copy> Queue<T> {
    /// Whether nothing waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.next == NIL
    }

    /// Adds an entry. Lower ages match first, so an entry that is put back regains its place.
    #[inline(always)]
    pub fn insert(&mut self, key: Key, age: u64, value: T) -> Handle {
        let at =
            self.nodes.insert(Node { key, age, value, links: [EMPTY; 2], hashed: false }) as u32;
        link(&mut self.nodes, &mut self.all, ALL, at);
        self.unhashed += 1;
        Handle(at)
    }

    /// Takes an entry out.
    #[inline(always)]
    pub fn remove(&mut self, handle: Handle) -> T {
        let node = &self.nodes[handle.0 as usize];
        let ([all, in_bucket], value) = (node.links, node.value);
        if node.hashed {
            let bucket = self.bucket(&node.key);
            unlink(&mut self.nodes, &mut self.buckets[bucket], BUCKET, in_bucket);
        } else {
            self.unhashed -= 1;
        }
        unlink(&mut self.nodes, &mut self.all, ALL, all);
        self.nodes.remove(handle.0 as usize);
        value
    }

    /// Among posted receives, the oldest that accepts `message`.
    #[inline(always)]
    pub fn receive_for(&mut self, message: &Key) -> Option<(Handle, T)> {
        let oldest = self.nodes.get(self.all.next as usize)?;
        if oldest.key.accepts(message) {
            return Some((Handle(self.all.next), oldest.value));
        }
        self.search_receives(*message).map(|at| self.entry(at))
    }

    #[inline(never)]
    fn search_receives(&mut self, message: Key) -> Option<u32> {
        self.hash_all();
        let patterns = [message.source, None]
            .into_iter()
            .flat_map(|source| [message.tag, None].map(|tag| Key { source, tag, ..message }));
        patterns.filter_map(|key| self.exactly(&key)).min_by_key(|&at| self.nodes[at as usize].age)
    }

    /// Among held messages, the oldest that `receive` accepts.
    #[inline(always)]
    pub fn message_for(&mut self, receive: &Key) -> Option<(Handle, T)> {
        let oldest = self.nodes.get(self.all.next as usize)?;
        if receive.accepts(&oldest.key) {
            return Some((Handle(self.all.next), oldest.value));
        }
        self.search_messages(*receive).map(|at| self.entry(at))
    }

    #[inline(never)]
    fn search_messages(&mut self, receive: Key) -> Option<u32> {
        if receive.source.is_none() || receive.tag.is_none() {
            return self.find(self.all, ALL, |key| receive.accepts(key));
        }
        self.hash_all();
        self.exactly(&receive)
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

    /// Puts every entry in its bucket, oldest first. Those that are in none are the youngest, but
    /// for the rare entry that was put back.
    fn hash_all(&mut self) {
        if self.nodes.len() > self.buckets.len() {
            self.buckets = vec![EMPTY; 2 * self.nodes.len().next_power_of_two()];
            self.nodes.iter_mut().for_each(|(_, node)| node.hashed = false);
            self.unhashed = self.nodes.len();
        }
        let (mut at, mut earlier) = (NIL, self.all.previous);
        while self.unhashed > 0 {
            let node = &self.nodes[earlier as usize];
            self.unhashed -= usize::from(!node.hashed);
            (at, earlier) = (earlier, node.links[ALL].previous);
        }
        while let Some(node) = self.nodes.get_mut(at as usize) {
            let (key, next) = (node.key, node.links[ALL].next);
            if !std::mem::replace(&mut node.hashed, true) {
                let bucket = self.bucket(&key);
                link(&mut self.nodes, &mut self.buckets[bucket], BUCKET, at);
            }
            at = next;
        }
    }
}

#[inline(always)]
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

#[inline(always)]
fn unlink<T>(nodes: &mut Slab<Node<T>>, list: &mut Links, which: usize, links: Links) {
    neighbour(nodes, list, which, links.previous).next = links.next;
    neighbour(nodes, list, which, links.next).previous = links.previous;
}

/// The links of node `at`, or of the list itself past either end.
#[inline(always)]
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
