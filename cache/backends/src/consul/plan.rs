//! Which requests read a set of keys.
//!
//! Consul builds each whole answer in memory before it sends a byte. So a large set is cut into a few
//! prefixes: the server's memory stays flat, and it prepares one answer while we decode another.

/// Up to this many keys are read one by one.
pub(super) const FEW: usize = 8;
/// Up to this many keys are read by name, because their common prefix may cover a whole fleet.
const MOST_NAMED: usize = 1024;
/// How many of those are one task.
const NAMED_TOGETHER: usize = 208;
const KEYS_PER_PREFIX: usize = 2000;

/// A Consul key, and its position among those asked for.
pub(super) type Wanted = (String, usize);

#[derive(Debug, PartialEq)]
pub(super) enum Read<'a> {
    One(&'a Wanted),
    /// Keys to name in transactions.
    Named(&'a [Wanted]),
    /// A prefix, and the wanted keys under it.
    Prefix(&'a str, &'a [Wanted]),
}

/// Covers each of `sorted` exactly once. No prefix is shorter than what they all share.
pub(super) fn plan(sorted: &[Wanted]) -> Vec<Read<'_>> {
    if sorted.len() <= FEW {
        return sorted.iter().map(Read::One).collect();
    }
    if sorted.len() <= MOST_NAMED {
        return sorted.chunks(NAMED_TOGETHER).map(Read::Named).collect();
    }
    let mut reads = Vec::new();
    let mut pending = vec![sorted];
    while let Some(group) = pending.pop() {
        match group {
            [one] => reads.push(Read::One(one)),
            [first, .., last] if group.len() > KEYS_PER_PREFIX && first.0 != last.0 => {
                pending.extend(by_next_character(group));
            }
            _ if group.len() <= FEW => reads.push(Read::Named(group)),
            _ => reads.push(Read::Prefix(requestable(common_prefix(group)), group)),
        }
    }
    reads
}

pub(super) fn common_prefix(sorted: &[Wanted]) -> &str {
    let Some(((first, _), (last, _))) = sorted.first().zip(sorted.last()) else {
        return "";
    };
    let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b);
    &first[..first.floor_char_boundary(shared.count())]
}

/// A URL that ends in `/..` would lose a level, and Consul 1.22 refuses a final space.
pub(super) fn requestable(prefix: &str) -> &str {
    prefix.trim_end_matches(['.', ' '])
}

/// The runs of `sorted` that have the same character after what they all share.
pub(super) fn by_next_character(sorted: &[Wanted]) -> impl DoubleEndedIterator<Item = &[Wanted]> {
    let shared = common_prefix(sorted).len();
    let next = move |(key, _): &Wanted| key[shared..].chars().next();
    sorted.chunk_by(move |a, b| next(a) == next(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(keys: impl Iterator<Item = String>) -> Vec<Wanted> {
        let mut keys: Vec<_> = keys.zip(0..).collect();
        keys.sort();
        keys
    }

    #[test]
    fn a_large_fleet_takes_few_bounded_requests() {
        let ids = (0..30_000).map(|n| format!("grains/{}{}", ["web", "é", "è"][n % 3], n / 3));
        let keys = sorted(ids.chain(["grains/web".into()]));
        let reads = plan(&keys);
        assert!(reads.len() < 40, "{} requests", reads.len());
        let mut covered = Vec::new();
        for read in reads {
            match read {
                Read::One(key) => covered.push(key.clone()),
                Read::Named(group) => covered.extend_from_slice(group),
                Read::Prefix(prefix, group) => {
                    assert!(group.len() <= KEYS_PER_PREFIX);
                    assert!(group.iter().all(|(key, _)| key.starts_with(prefix)));
                    covered.extend_from_slice(group);
                }
            }
        }
        covered.sort();
        assert_eq!(covered, keys);
    }

    #[test]
    fn a_prefix_never_climbs_out_of_its_bank() {
        let keys = sorted((0..1500).map(|n| format!("grains/..{n}")));
        assert_eq!(plan(&keys), [Read::Prefix("grains/", &keys)]);
    }
}
