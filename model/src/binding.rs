//! Matching the arguments of a call with a function's parameters, as Python does.
//!
//! Runners, a minion's functions and templates all bind through here. Each decides what to make of
//! arguments that are missing or left over.

/// The arguments of a call, sorted by where they belong.
#[derive(Debug, PartialEq)]
pub struct Bound<K, V> {
    /// The value of each parameter, in the parameters' order.
    pub named: Vec<Option<V>>,
    /// The positional values that found no parameter: Python's `*args`.
    pub extra: Vec<V>,
    /// The keywords that name no parameter: Python's `**kwargs`.
    pub extra_keywords: Vec<(K, V)>,
}

/// One parameter was given two values. This holds its name.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0} is given twice")]
pub struct GivenTwice<'a>(pub &'a str);

/// Binds a call to `parameters`, of which only the first `positions` can be given without a name.
/// `name_of` gives the text of a keyword.
pub fn bind<'a, K, V>(
    parameters: &[&'a str],
    positions: usize,
    positional: impl IntoIterator<Item = V>,
    keywords: impl IntoIterator<Item = (K, V)>,
    name_of: impl Fn(&K) -> Option<&str>,
) -> Result<Bound<K, V>, GivenTwice<'a>> {
    let mut positional = positional.into_iter();
    let mut named = Vec::with_capacity(parameters.len());
    named.extend(
        positional
            .by_ref()
            .take(positions.min(parameters.len()))
            .map(Some),
    );
    named.resize_with(parameters.len(), || None);
    let mut extra_keywords = Vec::new();
    for (keyword, value) in keywords {
        let name = name_of(&keyword);
        match parameters.iter().position(|known| Some(*known) == name) {
            Some(place) if named[place].is_some() => return Err(GivenTwice(parameters[place])),
            Some(place) => named[place] = Some(value),
            None => extra_keywords.push((keyword, value)),
        }
    }
    Ok(Bound {
        named,
        extra: positional.collect(),
        extra_keywords,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Keyword = (&'static str, u8);

    /// Calls `f(a, b, *, c)`.
    fn call(
        positional: &[u8],
        keywords: &[Keyword],
    ) -> Result<Bound<&'static str, u8>, GivenTwice<'static>> {
        let parameters = ["a", "b", "c"];
        bind(
            &parameters,
            2,
            positional.to_vec(),
            keywords.to_vec(),
            |name| Some(name),
        )
    }

    #[test]
    fn values_go_by_position_and_then_by_name() {
        let bound = call(&[1], &[("c", 3), ("d", 4)]).unwrap();
        assert_eq!(bound.named, [Some(1), None, Some(3)]);
        assert_eq!(bound.extra_keywords, [("d", 4)]);
    }

    #[test]
    fn a_keyword_only_parameter_takes_no_position() {
        let bound = call(&[1, 2, 3], &[]).unwrap();
        assert_eq!(bound.named, [Some(1), Some(2), None]);
        assert_eq!(bound.extra, [3]);
    }

    #[test]
    fn a_parameter_takes_one_value() {
        assert_eq!(call(&[1], &[("a", 1)]), Err(GivenTwice("a")));
        assert_eq!(call(&[], &[("c", 1), ("c", 2)]), Err(GivenTwice("c")));
    }
}
