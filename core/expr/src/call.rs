//! Binding: each function gets a [`Call`] with typed arguments, checks them, and makes its step.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anabranch_api::{Result, lock, types};
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, NullArray, StringArray, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use jiff::tz::TimeZone;

use crate::plan::{Batch, Plan, Source};
use crate::rows::{Args, Row, RowStep, Rule, Stop};
use crate::tree::{Kind, Node};
use crate::{Fault, calendar, number};

/// `x BETWEEN a AND b` runs `x` twice, so nested ones could take time without end.
const MAX_STEPS: usize = 1_000_000;

/// A larger value is worked out for each row, and not kept with the plan.
const MAX_FOLDED_BYTES: usize = 16 << 10;

pub(crate) type Planned = Result<Plan, Fault>;

pub(crate) struct Binder<'a> {
    pub columns: HashMap<&'a str, usize>,
    pub types: &'a [DataType],
    pub zone: &'a TimeZone,
    pub uses_zone: Cell<bool>,
}

impl Binder<'_> {
    pub(crate) fn bind(&self, node: &Node) -> Planned {
        let Kind::Call { function, words, args } = &node.kind else { return self.leaf(node) };
        let args = args.iter().map(|arg| self.bind(arg)).collect::<Result<_, _>>()?;
        let name = function.name.to_owned();
        let plan =
            (function.bind)(Call { name, words, args, span: node.span.clone(), is_lenient: false, binder: self })?;
        if plan.steps > MAX_STEPS {
            return Err(Fault::new(&node.span, "the expression takes too many steps"));
        }
        Ok(Plan { span: node.span.clone(), ..plan })
    }

    fn leaf(&self, node: &Node) -> Planned {
        let value: ArrayRef = match &node.kind {
            Kind::Column(name) => {
                let index = self.columns[name.as_str()];
                let source = Source::Input { index, name: name.as_str().into() };
                return Ok(Plan::new(self.types[index].clone(), &node.span, source));
            }
            Kind::Text(None) => return Ok(Plan::new(DataType::Utf8, &node.span, Source::Unresolved)),
            Kind::Text(Some(text)) => Arc::new(StringArray::from(vec![text.as_str()])),
            Kind::Bytes(bytes) => Arc::new(BinaryArray::from(vec![bytes.as_slice()])),
            Kind::Boolean(value) => Arc::new(BooleanArray::from(vec![*value])),
            Kind::Number(digits) => {
                number::literal(digits).ok_or_else(|| Fault::new(&node.span, "this number is out of range"))?
            }
            Kind::Null | Kind::Call { .. } => Arc::new(NullArray::new(1)),
        };
        Ok(Plan::constant(value, &node.span))
    }
}

/// What a function takes as an argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Boolean,
    Integer,
    Number,
    Text,
    TextOrBytes,
    /// A date, a time of day or a timestamp.
    Time,
}

impl Want {
    fn accepts(self, data_type: &DataType) -> bool {
        match self {
            Self::Boolean => *data_type == DataType::Boolean,
            Self::Integer => data_type.is_signed_integer(),
            Self::Number => number::is_number(data_type),
            Self::Text => *data_type == DataType::Utf8,
            Self::TextOrBytes => matches!(data_type, DataType::Utf8 | DataType::Binary),
            Self::Time => calendar::is_time(data_type),
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::TextOrBytes => "a string or bytes",
            Self::Time => "a date or time",
        }
    }

    fn hint(self, arg: &Plan) -> Option<String> {
        let label = arg.label();
        let is_text = arg.data_type == DataType::Utf8;
        let is_number = number::is_number(&arg.data_type);
        Some(match self {
            _ if arg.data_type.is_nested() => {
                format!("pick a part of it, as in {label}.name, {label}[1] or {label}['key']")
            }
            Self::Text | Self::TextOrBytes => format!("write CAST({label} AS STRING)"),
            Self::Boolean if is_number => format!("compare it, as in {label} <> 0"),
            Self::Boolean if is_text => format!("compare it, or write CAST({label} AS BOOLEAN)"),
            Self::Integer if is_text || is_number => format!("write CAST({label} AS BIGINT)"),
            Self::Number if is_text => {
                format!("write CAST({label} AS BIGINT) or CAST({label} AS DECIMAL(18, 2)); strings are joined with ||")
            }
            Self::Integer | Self::Number if calendar::is_time(&arg.data_type) => format!(
                "write {label} + INTERVAL '1' DAY to move a time, TIMESTAMPDIFF(DAY, {label}, y) for a difference, or \
                 FLOOR({label} TO DAY) to round"
            ),
            Self::Time if is_text => format!("write CAST({label} AS TIMESTAMP)"),
            Self::Time if is_number => epoch_hint(arg),
            _ => return None,
        })
    }
}

pub(crate) fn epoch_hint(arg: &Plan) -> String {
    let label = arg.label();
    format!(
        "write TO_TIMESTAMP_LTZ({label}, 3) for milliseconds since 1970, with 0 for seconds or 6 for microseconds; for \
         days, write TIMESTAMPADD(DAY, {label}, DATE '1970-01-01')"
    )
}

pub(crate) struct Call<'a> {
    /// What messages call the operation.
    pub name: String,
    pub words: &'a [String],
    pub args: Vec<Plan>,
    pub span: Range<usize>,
    /// A row that would fail here is null.
    pub is_lenient: bool,
    binder: &'a Binder<'a>,
}

impl<'a> Call<'a> {
    /// A call that is a part of this one.
    pub(crate) fn inner(&self, args: Vec<Plan>) -> Self {
        let (name, span) = (self.name.clone(), self.span.clone());
        Self { name, words: &[], args, span, is_lenient: false, binder: self.binder }
    }

    pub(crate) fn word(&self, position: usize) -> &'a str {
        self.words.get(position).map_or("", String::as_str)
    }

    /// The job's time zone, on which the result then depends.
    pub(crate) fn zone(&self) -> TimeZone {
        self.binder.uses_zone.set(true);
        self.binder.zone.clone()
    }

    pub(crate) fn fault(&self, why: &str) -> Fault {
        Fault::new(&self.span, format!("{}: {why}", self.title()))
    }

    pub(crate) fn fault_at(&self, position: usize, why: &str) -> Fault {
        Fault { span: self.args[position].span.clone(), ..self.fault(why) }
    }

    pub(crate) fn title(&self) -> String {
        if self.name.starts_with(char::is_alphabetic) { self.name.clone() } else { format!("`{}`", self.name) }
    }

    /// Checks the arguments in turn. The last of `wants` holds for all the rest. An untyped argument always fits.
    pub(crate) fn expect(&mut self, wants: &[Want]) -> Result<(), Fault> {
        (0..self.args.len()).try_for_each(|position| self.expect_at(position, wants[position.min(wants.len() - 1)]))
    }

    pub(crate) fn expect_at(&mut self, position: usize, want: Want) -> Result<(), Fault> {
        let arg = &self.args[position];
        if arg.is_untyped() && want == Want::Boolean {
            self.args[position] = typed_null(arg, &DataType::Boolean);
        } else if !arg.is_untyped() && !want.accepts(&arg.data_type) {
            let message = format!("{} needs {}, not {}", self.title(), want.description(), types::name(&arg.data_type));
            return Err(Fault { message, hint: want.hint(arg), span: arg.span.clone() });
        }
        Ok(())
    }

    /// The result of a call whose type depends on an untyped argument.
    pub(crate) fn untyped(self) -> Planned {
        Ok(Plan::nulls(&DataType::Null, &self.span))
    }

    /// The result of a call that needs the value of an unresolved argument.
    pub(crate) fn unresolved(self, data_type: DataType) -> Planned {
        Ok(Plan::new(data_type, &self.span, Source::Unresolved))
    }

    /// Prepares a string argument such as a pattern: now if it is a constant, and otherwise as rows come.
    pub(crate) fn setting<T>(
        &self,
        position: usize,
        prepare: impl Fn(&str) -> Result<T, &'static str> + Send + Sync + 'static,
    ) -> Result<Setting<T>, Fault> {
        let fixed = self.args[position].constant_text().map(&prepare).transpose();
        let fixed = fixed.map_err(|why| self.fault_at(position, why))?;
        Ok(Setting { position, fixed, prepare: Box::new(prepare), last: Mutex::new(None) })
    }

    /// Supplies an optional string argument.
    pub(crate) fn default_text(&mut self, position: usize, text: &str) {
        if self.args.len() == position {
            self.args.push(Plan::constant(Arc::new(StringArray::from(vec![text])), &self.span));
        }
    }

    pub(crate) fn boolean(self, rule: impl Fn(&Args) -> Row<bool> + Send + Sync + 'static) -> Planned {
        self.by_row(DataType::Boolean, Rule::Boolean(Box::new(rule)))
    }

    /// An integer, or a decimal without its point.
    pub(crate) fn exact(
        self,
        data_type: DataType,
        rule: impl Fn(&Args) -> Row<i128> + Send + Sync + 'static,
    ) -> Planned {
        self.by_row(data_type, Rule::Exact(Box::new(rule)))
    }

    pub(crate) fn float(
        self,
        data_type: DataType,
        rule: impl Fn(&Args) -> Row<f64> + Send + Sync + 'static,
    ) -> Planned {
        self.by_row(data_type, Rule::Float(Box::new(rule)))
    }

    /// A date or time from nanoseconds. Digits beyond `digits` are cut off.
    pub(crate) fn time(
        self,
        data_type: DataType,
        digits: u32,
        rule: impl Fn(&Args) -> Row<i128> + Send + Sync + 'static,
    ) -> Planned {
        let tick = calendar::tick(&data_type);
        let step = tick.max(10_i128.pow(9 - digits));
        let ticks_per_step = step / tick;
        let plan = self.exact(data_type, move |args| Ok(rule(args)?.div_euclid(step) * ticks_per_step))?;
        Ok(Plan { digits, ..plan })
    }

    pub(crate) fn text(self, rule: impl Fn(&Args, &mut String) -> Row<()> + Send + Sync + 'static) -> Planned {
        self.by_row(DataType::Utf8, Rule::Text(Box::new(rule)))
    }

    pub(crate) fn bytes(self, rule: impl Fn(&Args, &mut Vec<u8>) -> Row<()> + Send + Sync + 'static) -> Planned {
        self.by_row(DataType::Binary, Rule::Bytes(Box::new(rule)))
    }

    fn by_row(self, data_type: DataType, rule: Rule) -> Planned {
        let (name, args, is_lenient) = (self.title(), self.args.clone(), self.is_lenient);
        let step = RowStep { name, args, data_type: data_type.clone(), rule, is_lenient };
        self.finish(data_type, Source::Computed(Arc::new(move |batch, active| step.run(batch, active))))
    }

    /// A step that works on whole columns, and evaluates its arguments itself.
    pub(crate) fn by_column(
        self,
        data_type: DataType,
        step: impl Fn(&[Plan], &mut Batch, &BooleanBuffer) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Planned {
        let args = self.args.clone();
        self.finish(data_type, Source::Computed(Arc::new(move |batch, active| step(&args, batch, active))))
    }

    /// Works the value out now, if all arguments are constants.
    fn finish(self, data_type: DataType, source: Source) -> Planned {
        let steps = self.args.iter().fold(1, |steps: usize, arg| steps.saturating_add(arg.steps));
        let plan = Plan { steps, ..Plan::new(data_type, &self.span, source) };
        if self.args.iter().any(|arg| arg.as_constant().is_none() && !arg.is_unresolved()) {
            return Ok(plan);
        }
        if self.args.iter().any(Plan::is_unresolved) {
            return self.unresolved(plan.data_type);
        }
        let folded = plan.run(&[], 1).map_err(|error| self.fault(error.message()))?;
        match folded.failures.first() {
            None if folded.values.get_buffer_memory_size() <= MAX_FOLDED_BYTES => {
                Ok(Plan::constant(folded.values, &self.span))
            }
            // A literal that cannot be read is a slip. But 1 / 0 may lie in a branch that no row is meant to take.
            Some(failure) if self.args.iter().any(|arg| arg.constant_text().is_some()) => {
                Err(Fault::new(&self.span, &*failure.cause))
            }
            _ => Ok(plan),
        }
    }
}

/// Gives an untyped argument a type.
pub(crate) fn typed_null(arg: &Plan, data_type: &DataType) -> Plan {
    match arg.as_constant() {
        Some(_) => Plan::constant(new_null_array(data_type, 1), &arg.span),
        None => Plan::nulls(data_type, &arg.span),
    }
}

type Prepare<T> = Box<dyn Fn(&str) -> Result<T, &'static str> + Send + Sync>;

/// A string argument that takes work to prepare, such as a pattern, a zone or a key.
pub(crate) struct Setting<T> {
    position: usize,
    pub fixed: Option<T>,
    prepare: Prepare<T>,
    last: Mutex<Option<(String, T)>>,
}

impl<T> Setting<T> {
    pub(crate) fn with<R>(&self, args: &Args, work: impl FnOnce(&T) -> Row<R>) -> Row<R> {
        if let Some(fixed) = &self.fixed {
            return work(fixed);
        }
        let text = args.text(self.position)?;
        let mut last = lock(&self.last);
        let (_, prepared) = match last.take().filter(|(last, _)| last == text) {
            Some(same) => last.insert(same),
            None => last.insert((text.to_owned(), (self.prepare)(text).map_err(Stop::Fail)?)),
        };
        work(prepared)
    }
}
