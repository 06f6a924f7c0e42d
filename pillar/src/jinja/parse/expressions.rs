//! Expressions, from the loosest operator to the tightest.

use super::Parser;
use super::tokens::Token;
use super::tree::{Application, Argument, Expr, Kind, Operator, Relation};
use crate::jinja::{Result, problem};

/// The binary operators, from the loosest. All group to the left, even `**`.
const OPERATORS: [&[(&str, Operator)]; 4] = [
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("~", Operator::Join)],
    &[
        ("*", Operator::Multiply),
        ("/", Operator::Divide),
        ("//", Operator::FloorDivide),
        ("%", Operator::Remainder),
    ],
    &[("**", Operator::Power)],
];

const RELATIONS: [(&[&str], Relation); 8] = [
    (&["=="], Relation::Equal),
    (&["!="], Relation::Unequal),
    (&["<"], Relation::Less),
    (&["<="], Relation::AtMost),
    (&[">"], Relation::Greater),
    (&[">="], Relation::AtLeast),
    (&["in"], Relation::In),
    (&["not", "in"], Relation::NotIn),
];

fn at(line: usize, kind: Kind) -> Expr {
    Expr {
        kind: Box::new(kind),
        line,
    }
}

impl Parser<'_> {
    /// One `member`, or a tuple of them with no brackets.
    pub(super) fn bare_tuple(&mut self, member: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let first = member(self)?;
        if !self.is_at(",") {
            return Ok(first);
        }
        let line = first.line;
        let mut members = vec![first];
        while self.eat(",") && !matches!(self.word(0), ")" | "}}" | "%}") {
            members.push(member(self)?);
        }
        Ok(at(line, Kind::Tuple(members)))
    }

    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| {
            let mut then = parser.or_expression()?;
            while parser.eat("if") {
                parser.count_operator()?;
                let condition = parser.or_expression()?;
                let otherwise = parser.expression_after("else")?;
                then = at(
                    then.line,
                    Kind::Choice {
                        then,
                        condition,
                        otherwise,
                    },
                );
            }
            Ok(then)
        })
    }

    /// The expression that follows `word`, if `word` is next.
    pub(super) fn expression_after(&mut self, word: &str) -> Result<Option<Expr>> {
        if !self.eat(word) {
            return Ok(None);
        }
        self.expression().map(Some)
    }

    /// An expression with no inline `if`.
    pub(super) fn or_expression(&mut self) -> Result<Expr> {
        let mut left = self.and_expression()?;
        while self.eat("or") {
            self.count_operator()?;
            left = at(left.line, Kind::Or(left, self.and_expression()?));
        }
        Ok(left)
    }

    fn and_expression(&mut self) -> Result<Expr> {
        let mut left = self.negation()?;
        while self.eat("and") {
            self.count_operator()?;
            left = at(left.line, Kind::And(left, self.negation()?));
        }
        Ok(left)
    }

    fn negation(&mut self) -> Result<Expr> {
        if self.eat("not") {
            Ok(at(self.line(), Kind::Not(self.nested(Self::negation)?)))
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Result<Expr> {
        let first = self.binary(0)?;
        let mut others = Vec::new();
        while let Some((_, relation)) = RELATIONS.iter().find(|(words, _)| self.eat_all(words)) {
            others.push((*relation, self.binary(0)?));
        }
        Ok(if others.is_empty() {
            first
        } else {
            at(first.line, Kind::Compare(first, others))
        })
    }

    fn binary(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = OPERATORS.get(level) else {
            let operand = self.signed()?;
            return self.filters_and_tests(operand);
        };
        let mut left = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            self.count_operator()?;
            left = at(
                left.line,
                Kind::Binary(left, *operator, self.binary(level + 1)?),
            );
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr> {
        if self.eat("-") {
            Ok(at(self.line(), Kind::Negative(self.nested(Self::signed)?)))
        } else if self.eat("+") {
            Ok(at(self.line(), Kind::Positive(self.nested(Self::signed)?)))
        } else {
            self.postfixed()
        }
    }

    fn filters_and_tests(&mut self, mut value: Expr) -> Result<Expr> {
        loop {
            let line = self.line();
            value = if self.eat("|") {
                at(line, Kind::Filter(value, self.filter()?))
            } else if self.eat_all(&["is", "not"]) {
                at(line, Kind::Not(at(line, Kind::Test(value, self.test()?))))
            } else if self.eat("is") {
                at(line, Kind::Test(value, self.test()?))
            } else if self.eat("(") {
                at(line, Kind::Call(value, self.arguments()?))
            } else {
                return Ok(value);
            };
            self.count_operator()?;
        }
    }

    pub(super) fn filter(&mut self) -> Result<Application> {
        let name = self.name()?.into();
        let arguments = if self.eat("(") {
            self.arguments()?
        } else {
            Vec::new()
        };
        Ok(Application { name, arguments })
    }

    /// A test may take one argument with no brackets.
    fn test(&mut self) -> Result<Application> {
        let name = self.name()?.into();
        let arguments = match self.peek(0) {
            Token::Symbol("(") => {
                self.position += 1;
                self.arguments()?
            }
            Token::Name("else" | "or" | "and") => Vec::new(),
            Token::Name(_) | Token::String(_) | Token::Number(_) | Token::Symbol("[" | "{") => {
                vec![Argument::Positional(self.postfixed()?)]
            }
            _ => Vec::new(),
        };
        Ok(Application { name, arguments })
    }

    fn postfixed(&mut self) -> Result<Expr> {
        let mut value = self.primary()?;
        loop {
            let line = self.line();
            let kind = if self.eat(".") {
                match self.peek(0) {
                    Token::Number(number) if number.is_integer() => {
                        Kind::Item(value, self.primary()?)
                    }
                    _ => Kind::Attribute(value, self.name()?.into()),
                }
            } else if self.eat("[") {
                self.subscript(value)?
            } else if self.eat("(") {
                Kind::Call(value, self.arguments()?)
            } else {
                return Ok(value);
            };
            self.count_operator()?;
            value = at(line, kind);
        }
    }

    /// An index or a slice of `value`, after its `[`.
    fn subscript(&mut self, value: Expr) -> Result<Kind> {
        let start = if self.is_at(":") {
            None
        } else {
            Some(self.bare_tuple(Self::expression)?)
        };
        let kind = match start {
            Some(key) if !self.is_at(":") => Kind::Item(value, key),
            start => Kind::Slice(value, [start, self.bound()?, self.bound()?]),
        };
        self.expect("]")?;
        Ok(kind)
    }

    fn bound(&mut self) -> Result<Option<Expr>> {
        if !self.eat(":") || matches!(self.word(0), ":" | "]") {
            return Ok(None);
        }
        self.expression().map(Some)
    }

    /// A call's arguments, after their `(`.
    fn arguments(&mut self) -> Result<Vec<Argument>> {
        let arguments = self.separated(")", |parser| {
            if parser.eat("*") {
                parser.expression().map(Argument::Spread)
            } else if parser.eat("**") {
                parser.expression().map(Argument::SpreadKeywords)
            } else if parser.word(1) == "=" {
                let name = parser.name()?.into();
                parser.expect("=")?;
                Ok(Argument::Keyword(name, parser.expression()?))
            } else {
                parser.expression().map(Argument::Positional)
            }
        })?;
        let is_positional = |argument: &&Argument| matches!(argument, Argument::Positional(_));
        match arguments
            .iter()
            .skip_while(is_positional)
            .find(is_positional)
        {
            Some(_) => Err(problem(
                "syntax error: an argument with no name must come first",
            )),
            None => Ok(arguments),
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        let line = self.line();
        let literal = match self.peek(0) {
            Token::Name("true" | "True") => true.into(),
            Token::Name("false" | "False") => false.into(),
            Token::Name("none" | "None") => ().into(),
            Token::Number(number) => number.clone(),
            Token::String(_) => return Ok(at(line, Kind::Literal(self.strings().into()))),
            &Token::Name(name) => {
                self.position += 1;
                return Ok(at(line, Kind::Variable(self.note_read(name))));
            }
            _ => return self.bracketed(),
        };
        self.position += 1;
        Ok(at(line, Kind::Literal(literal)))
    }

    /// Strings that follow each other are one.
    fn strings(&mut self) -> String {
        let mut text = String::new();
        while let Token::String(part) = self.peek(0) {
            text += part;
            self.position += 1;
        }
        text
    }

    fn bracketed(&mut self) -> Result<Expr> {
        let line = self.line();
        if self.eat_all(&["(", ")"]) {
            Ok(at(line, Kind::Tuple(Vec::new())))
        } else if self.eat("(") {
            let inner = self.bare_tuple(Self::expression)?;
            self.expect(")")?;
            Ok(inner)
        } else if self.eat("[") {
            Ok(at(line, Kind::List(self.separated("]", Self::expression)?)))
        } else if self.eat("{") {
            let entries = self.separated("}", |parser| {
                let key = parser.expression()?;
                parser.expect(":")?;
                Ok((key, parser.expression()?))
            });
            Ok(at(line, Kind::Map(entries?)))
        } else {
            Err(self.unexpected("a value"))
        }
    }
}
