//! Reading many keys in few requests.
//!
//! Consul reads by prefix, and builds each whole answer in memory before it sends a byte. So a
//! large set is cut into a few prefixes: the server's memory stays flat, and it prepares one answer
//! while we decode another.

/// Up to this many keys are read one by one, because their common prefix may cover a whole fleet.
pub(super) const FEW: usize = 8;
const KEYS_PER_REQUEST: usize = 2000;

/// A Consul key, and its position among those asked for.
pub(super) type Wanted = (String, usize);

#[derive(Debug, PartialEq)]
pub(super) enum Read<'a> {
    One(&'a Wanted),
    /// A prefix, and the wanted keys under it.
    Prefix(&'a str, &'a [Wanted]),
}

impl<'a> Read<'a> {
    /// The keys that this read gets by prefix. A read of one key by name has none.
    pub(super) fn by_prefix(&self) -> &'a [Wanted] {
        match self {
            Self::One(_) => &[],
            Self::Prefix(_, keys) => keys,
        }
    }
}

/// Covers each of `sorted` exactly once. No prefix is shorter than what they all share.
pub(super) fn plan(sorted: &[Wanted]) -> Vec<Read<'_>> {
    if sorted.len() <= FEW {
        return sorted.iter().map(Read::One).collect();
    }
    let mut reads = Vec::new();
    let mut pending = vec![sorted];
    while let Some(group) = pending.pop() {
        let [(first, _), .., (last, _)] = group else {
            reads.extend(group.iter().map(Read::One));
            continue;
        };
        let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b);
        let shared = first.floor_char_boundary(shared.count());
        if group.len() <= KEYS_PER_REQUEST || first == last {
            // A URL that ends in `/..` would lose a level, and Consul 1.22 refuses a final space.
            reads.push(Read::Prefix(
                first[..shared].trim_end_matches(['.', ' ']),
                group,
            ));
            continue;
        }
        let next_char = |(key, _): &Wanted| key[shared..].chars().next();
        pending.extend(group.chunk_by(|a, b| next_char(a) == next_char(b)));
    }
    reads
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
                Read::Prefix(prefix, group) => {
                    assert!(group.len() <= KEYS_PER_REQUEST);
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
        let keys = sorted((0..10).map(|n| format!("grains/..{n}")));
        assert_eq!(plan(&keys), [Read::Prefix("grains/", &keys)]);
    }
}
