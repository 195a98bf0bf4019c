//! From the parser's tree to ours. What is made here is part of the stored fingerprint.

use std::ops::Range;

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CeilFloorKind, DateTimeField, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, InTarget, Subscript, TimezoneInfo, TrimWhereField, UnaryOperator, Value, ValueWithSpan,
};

use super::dialect::WORD;
use super::tokens::Tokens;
use super::{MAX_DEPTH, too_deep};
use crate::tree::{Kind, Node};
use crate::{Fault, functions};

type Lowered = Result<Node, Fault>;

pub(super) fn lower(expression: &Expr, tokens: &Tokens) -> Lowered {
    Lowerer { tokens, depth: 0 }.node(expression)
}

#[derive(Clone, Copy)]
struct Lowerer<'a> {
    tokens: &'a Tokens,
    depth: usize,
}

impl Lowerer<'_> {
    fn node(self, expression: &Expr) -> Lowered {
        self.deeper(1)?.any(expression)
    }

    fn deeper(self, levels: usize) -> Result<Self, Fault> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH { Err(too_deep(self.tokens)) } else { Ok(Self { depth, ..self }) }
    }

    fn nodes<'e>(self, expressions: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Node>, Fault> {
        expressions.into_iter().map(|expression| self.node(expression)).collect()
    }

    fn any(self, expression: &Expr) -> Lowered {
        match expression {
            Expr::Identifier(name) => Ok(self.column(name)),
            Expr::CompoundIdentifier(names) => {
                self.deeper(names.len())?;
                names[1..].iter().try_fold(self.column(&names[0]), |row, name| self.field(row, name))
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let inner = self.deeper(access_chain.len())?;
                access_chain.iter().try_fold(inner.node(root)?, |value, access| inner.access(value, access))
            }
            Expr::Nested(inner) => {
                let node = self.node(inner)?;
                Ok(Node { span: self.tokens.widen(&node.span, 1, 1), ..node })
            }
            Expr::Value(value) => self.literal(value),
            Expr::TypedString(typed) => self.typed_literal(typed),
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::IsNull(value) => self.test("IS NULL", value, false),
            Expr::IsNotNull(value) => self.test("IS NULL", value, true),
            Expr::IsTrue(value) => self.test("IS TRUE", value, false),
            Expr::IsNotTrue(value) => self.test("IS TRUE", value, true),
            Expr::IsFalse(value) => self.test("IS FALSE", value, false),
            Expr::IsNotFalse(value) => self.test("IS FALSE", value, true),
            Expr::IsUnknown(value) => self.test("IS NULL", value, false),
            Expr::IsNotUnknown(value) => self.test("IS NULL", value, true),
            Expr::IsDistinctFrom(left, right) => self.infix("IS DISTINCT FROM", [&**left, right]),
            Expr::IsNotDistinctFrom(left, right) => negate(self.infix("IS DISTINCT FROM", [&**left, right])?, true),
            Expr::Between { expr, negated, low, high } => {
                negate(self.infix("BETWEEN", [&**expr, low, high])?, *negated)
            }
            Expr::In { expr, target: InTarget::List(items), negated, .. } => {
                let node = self.infix("IN", [&**expr].into_iter().chain(items))?;
                negate(Node { span: self.tokens.widen(&node.span, 0, 1), ..node }, *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                negate(self.infix("LIKE", [&**expr, pattern].into_iter().chain(escape_char.as_deref()))?, *negated)
            }
            Expr::Case { case_token, end_token, operand, conditions, else_result } => {
                let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
                let args = self.nodes(operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()))?;
                let span = self.tokens.of(case_token.0.span).start..self.tokens.of(end_token.0.span).end;
                operator("CASE", operand.iter().map(|_| "OF".to_owned()).collect(), args, span)
            }
            Expr::Function(function) => self.function(function),
            other => self.special_form(other),
        }
    }

    /// A call with keywords among its arguments.
    fn special_form(self, expression: &Expr) -> Lowered {
        let (name, word, args): (_, _, Vec<&Expr>) = match expression {
            Expr::Extract { field, expr, .. } => ("EXTRACT", Some(unit(field)), vec![expr]),
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(field) } => ("FLOOR", to_unit(field), vec![expr]),
            Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(field) } => ("CEIL", to_unit(field), vec![expr]),
            Expr::Position { expr, r#in } => ("POSITION", None, vec![expr, r#in]),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                ("SUBSTRING", None, [&**expr, from].into_iter().chain(substring_for.as_deref()).collect())
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let args = [&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref());
                ("OVERLAY", None, args.collect())
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters: None } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    Some(TrimWhereField::Both) | None => "TRIM",
                };
                (name, None, [&**expr].into_iter().chain(trim_what.as_deref()).collect())
            }
            other => return Err(self.unsupported(other)),
        };
        let args = self.nodes(args)?;
        let span = self.tokens.call_around(&args[0].span);
        operator(name, word.into_iter().collect(), args, span)
    }

    fn unsupported(self, expression: &Expr) -> Fault {
        let (near, message, hint): (Option<&Expr>, _, _) = match expression {
            Expr::Interval(interval) => (
                Some(&interval.value),
                "an interval can only be added to or subtracted from a date or time",
                "write it as in ts + INTERVAL '1' DAY",
            ),
            Expr::ILike { expr, .. } => (Some(expr), "ILIKE is not supported", "write LOWER(x) LIKE 'pattern'"),
            Expr::SimilarTo { expr, .. } | Expr::RLike { expr, .. } => {
                (Some(expr), "the operator after this is not supported", "write REGEXP(x, 'pattern')")
            }
            Expr::AtTimeZone { timestamp, .. } => {
                (Some(timestamp), "AT TIME ZONE is not supported", "write CONVERT_TZ(CAST(x AS STRING), 'from', 'to')")
            }
            Expr::Floor { expr, .. } | Expr::Ceil { expr, .. } => {
                (Some(expr), "FLOOR and CEIL take one argument", "write ROUND(x, 2) or TRUNCATE(x, 2) to keep digits")
            }
            Expr::Substring { expr, .. } => (Some(expr), "SUBSTRING needs a start", "write SUBSTRING(x, 1, 3)"),
            Expr::Trim { expr, .. } => (Some(expr), "TRIM takes no comma", "write TRIM('characters' FROM x)"),
            _ => (None, "this form of SQL is not supported", "the manual lists the operators and functions"),
        };
        let span = near.and_then(|near| self.node(near).ok()).map_or(self.tokens.whole(), |node| node.span);
        Fault::new(&span, message).with_hint(hint)
    }

    fn column(self, name: &Ident) -> Node {
        Node { kind: Kind::Column(name.value.clone()), span: self.tokens.of(name.span) }
    }

    fn field(self, row: Node, name: &Ident) -> Lowered {
        let span = row.span.start..self.tokens.of(name.span).end;
        if name.quote_style == Some('\'') {
            return Err(Fault::new(&span, "a field's name is not a string").with_hint("write it in `backticks`"));
        }
        operator(".", vec![name.value.clone()], vec![row], span)
    }

    fn access(self, value: Node, access: &AccessExpr) -> Lowered {
        match access {
            AccessExpr::Dot(Expr::Identifier(name)) => self.field(value, name),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                let index = self.node(index)?;
                let span = self.tokens.widen(&(value.span.start..index.span.end), 0, 1);
                operator("[]", Vec::new(), vec![value, index], span)
            }
            _ => Err(Fault::new(&self.tokens.widen(&value.span, 0, 2), "expected a field's name or an index")),
        }
    }

    fn literal(self, literal: &ValueWithSpan) -> Lowered {
        let span = self.tokens.of(literal.span);
        let content = self.tokens.content(literal.span);
        let kind = match &literal.value {
            Value::Null => Kind::Null,
            Value::Boolean(value) => Kind::Boolean(*value),
            Value::Number(digits, _) => Kind::Number(digits.to_ascii_uppercase()),
            Value::SingleQuotedString(_) => Kind::Text(content.map(str::to_owned)),
            Value::HexStringLiteral(_) => Kind::Bytes(
                content.and_then(from_hex).ok_or_else(|| Fault::new(&span, "expected pairs of hexadecimal digits"))?,
            ),
            _ => return Err(Fault::new(&span, "this kind of literal is not supported")),
        };
        Ok(Node { kind, span })
    }

    fn typed_literal(self, typed: &ast::TypedString) -> Lowered {
        let text = self.literal(&typed.value)?;
        let span = self.tokens.widen(&text.span, 1, 0);
        let name = match (&typed.data_type, &text.kind) {
            (ast::DataType::Date, Kind::Text(_)) => "DATE",
            (ast::DataType::Time(None, TimezoneInfo::None), Kind::Text(_)) => "TIME",
            (ast::DataType::Timestamp(None, TimezoneInfo::None), Kind::Text(_)) => "TIMESTAMP",
            _ => {
                return Err(Fault::new(&span, "only DATE, TIME and TIMESTAMP may stand before a string")
                    .with_hint("write CAST('text' AS type)"));
            }
        };
        operator(name, Vec::new(), vec![text], span)
    }

    fn unary(self, op: &UnaryOperator, operand: &Expr) -> Lowered {
        let operand = self.node(operand)?;
        let span = self.tokens.widen(&operand.span, 1, 0);
        match (op, &operand.kind) {
            // The sign belongs to the literal, so that -2147483648 is an int.
            (UnaryOperator::Minus, Kind::Number(digits)) if !digits.starts_with('-') => {
                Ok(Node { kind: Kind::Number(format!("-{digits}")), span })
            }
            (UnaryOperator::Minus, _) => operator("-", Vec::new(), vec![operand], span),
            (UnaryOperator::Plus, _) => operator("+", Vec::new(), vec![operand], span),
            (UnaryOperator::Not, _) => operator("NOT", Vec::new(), vec![operand], span),
            _ => Err(Fault::new(&span, "this operator is not supported")),
        }
    }

    fn binary(self, left: &Expr, op: &BinaryOperator, right: &Expr) -> Lowered {
        let name = match op {
            BinaryOperator::And => return self.chain("AND", left, op, right),
            BinaryOperator::Or => return self.chain("OR", left, op, right),
            BinaryOperator::StringConcat => return self.chain("||", left, op, right),
            BinaryOperator::Plus => "+",
            BinaryOperator::Minus => "-",
            BinaryOperator::Multiply => "*",
            BinaryOperator::Divide => "/",
            BinaryOperator::Modulo => "%",
            BinaryOperator::Eq => "=",
            BinaryOperator::NotEq => "<>",
            BinaryOperator::Lt => "<",
            BinaryOperator::LtEq => "<=",
            BinaryOperator::Gt => ">",
            BinaryOperator::GtEq => ">=",
            _ => {
                let between = self.node(left)?.span.end..self.node(right)?.span.start;
                return Err(Fault::new(&between, "this operator is not supported"));
            }
        };
        match (name, scaled_interval(left), scaled_interval(right)) {
            ("+" | "-", _, Some(interval)) => self.shift(name, left, interval),
            ("+", Some(interval), None) => self.shift(name, right, interval),
            _ => self.infix(name, [left, right]),
        }
    }

    /// Makes one call of `a OR b OR c`, so that a long chain is not deep.
    fn chain(self, name: &'static str, mut left: &Expr, op: &BinaryOperator, right: &Expr) -> Lowered {
        let mut operands = vec![right];
        while let Expr::BinaryOp { left: rest, op: next, right } = left
            && next == op
        {
            operands.push(right);
            left = rest;
        }
        operands.push(left);
        let operands = self.nodes(operands.into_iter().rev())?;
        let span = extent(&operands);
        let args = operands.into_iter().flat_map(|operand| match operand.kind {
            Kind::Call { function, args, .. } if function.name == name => args,
            _ => vec![operand],
        });
        operator(name, Vec::new(), args.collect(), span)
    }

    fn infix<'e>(self, name: &str, operands: impl IntoIterator<Item = &'e Expr>) -> Lowered {
        let args = self.nodes(operands)?;
        let span = extent(&args);
        operator(name, Vec::new(), args, span)
    }

    fn test(self, name: &str, value: &Expr, negated: bool) -> Lowered {
        let value = self.node(value)?;
        let span = self.tokens.widen(&value.span, 0, 2 + usize::from(negated));
        negate(operator(name, Vec::new(), vec![value], span)?, negated)
    }

    fn shift(self, sign: &str, time: &Expr, (interval, factor): (&ast::Interval, Option<&Expr>)) -> Lowered {
        let args = self.nodes([time, &interval.value].into_iter().chain(factor))?;
        let (Kind::Text(_), Some(first)) = (&args[1].kind, &interval.leading_field) else {
            return Err(Fault::new(&args[1].span, "an interval is a string and a unit")
                .with_hint("write it as in INTERVAL '1' DAY, or use TIMESTAMPADD(DAY, n, ts)"));
        };
        let last = interval.last_field.as_ref().unwrap_or(first);
        let precisions = [interval.leading_precision, interval.fractional_seconds_precision].iter().flatten().count();
        let unit_tokens = 1 + 2 * usize::from(interval.last_field.is_some()) + 3 * precisions;
        let (all, literal) = (extent(&args), self.tokens.widen(&args[1].span, 1, unit_tokens));
        let span = all.start.min(literal.start)..all.end.max(literal.end);
        operator("INTERVAL", vec![sign.to_owned(), unit(first), unit(last)], args, span)
    }

    fn function(self, call: &ast::Function) -> Lowered {
        let name = match &call.name.0[..] {
            [part] => part.as_ident(),
            _ => None,
        };
        let name = name.ok_or_else(|| Fault::new(&self.tokens.whole(), "a function's name has no dots"))?;
        let span = self.tokens.call(name.span);
        if call.over.is_some() {
            return Err(Fault::new(&span, "a window is not allowed, since an expression sees one row"));
        }
        let function = functions::named(&name.value.to_ascii_uppercase(), &self.tokens.of(name.span))?;
        let not_plain = || Fault::new(&span, format!("{} takes only plain arguments", function.name));
        let FunctionArguments::List(list) = &call.args else { return Err(not_plain()) };
        let has_clause = call.filter.is_some() || call.null_treatment.is_some() || !call.within_group.is_empty();
        if has_clause || list.duplicate_treatment.is_some() || !list.clauses.is_empty() {
            return Err(not_plain());
        }
        let (mut words, mut args) = (Vec::new(), Vec::new());
        for arg in &list.args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(word)))
                    if word.quote_style == Some(WORD) =>
                {
                    words.push(word.value.clone());
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => args.push(self.node(value)?),
                _ => return Err(not_plain()),
            }
        }
        function.check_count(args.len(), &span)?;
        Ok(Node { kind: Kind::Call { function, words, args }, span })
    }
}

fn operator(name: &str, words: Vec<String>, args: Vec<Node>, span: Range<usize>) -> Lowered {
    let function = functions::operator(name, &span)?;
    Ok(Node { kind: Kind::Call { function, words, args }, span })
}

fn negate(node: Node, negated: bool) -> Lowered {
    let span = node.span.clone();
    if negated { operator("NOT", Vec::new(), vec![node], span) } else { Ok(node) }
}

fn extent(nodes: &[Node]) -> Range<usize> {
    let start = nodes.iter().map(|node| node.span.start).min().unwrap_or(0);
    start..nodes.iter().map(|node| node.span.end).max().unwrap_or(start)
}

/// An interval, and what it is multiplied by.
fn scaled_interval(expression: &Expr) -> Option<(&ast::Interval, Option<&Expr>)> {
    match bare(expression) {
        Expr::Interval(interval) => Some((interval, None)),
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => match (bare(left), bare(right)) {
            (Expr::Interval(interval), factor) | (factor, Expr::Interval(interval)) => Some((interval, Some(factor))),
            _ => None,
        },
        _ => None,
    }
}

fn bare(mut expression: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expression {
        expression = inner;
    }
    expression
}

/// The unit's SQL keyword in the singular.
fn unit(field: &DateTimeField) -> String {
    field.to_string().to_ascii_uppercase().trim_end_matches('S').to_owned()
}

fn to_unit(field: &DateTimeField) -> Option<String> {
    (*field != DateTimeField::NoDateTime).then(|| unit(field))
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    digits.as_bytes().chunks(2).map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8)).collect()
}
