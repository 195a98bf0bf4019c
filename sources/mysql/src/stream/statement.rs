//! Reads the statements in the binlog. Whatever names a table and is not known to leave its rows alone rewrites it.

use anabranch_client_mysql::binlog;
use anabranch_formats::mysql_sql::{self, TakeTokens, Token};

/// The statements that change no rows, apart from those of `CREATE`, `ALTER` and `DROP` that are read one by one.
const HARMLESS: [&str; 13] = [
    "create",
    "alter",
    "drop",
    "analyze",
    "optimize",
    "flush",
    "revoke",
    "rename user",
    "set password",
    "set default role",
    "savepoint",
    "release savepoint",
    "xa end",
];
/// What `ADD` and `DROP` may name besides a column or a partition.
const CONSTRAINTS: [&str; 9] =
    ["index", "key", "unique", "primary", "foreign", "fulltext", "spatial", "constraint", "check"];
/// How the other clauses of `ALTER TABLE` begin that change no rows.
const HARMLESS_CLAUSES: [&str; 13] = [
    "alter",
    "disable keys",
    "enable keys",
    "force",
    "order by",
    "with validation",
    "without validation",
    "add partition",
    "coalesce partition",
    "analyze partition",
    "optimize partition",
    "rebuild partition",
    "remove partitioning",
];
/// The options of a table or of the statement that take one value, and change no rows.
const HARMLESS_OPTIONS: [&str; 18] = [
    "algorithm",
    "lock",
    "comment",
    "auto_increment",
    "row_format",
    "key_block_size",
    "compression",
    "encryption",
    "tablespace",
    "stats_persistent",
    "stats_auto_recalc",
    "stats_sample_pages",
    "default character set",
    "default charset",
    "default collate",
    "character set",
    "charset",
    "collate",
];
/// The words by which a new column gets values in the rows that exist. A `timestamp` may do so with none of them.
const GIVING_VALUES: [&str; 7] = ["default", "not", "as", "auto_increment", "serial", "key", "timestamp"];

#[derive(Debug, PartialEq)]
pub(crate) enum Statement {
    Begin,
    Commit,
    /// Of the transaction, or else to a savepoint.
    Rollback {
        is_whole: bool,
    },
    XaStart,
    /// These two have the transaction's name.
    XaCommit(String),
    XaRollback(String),
    Definition(Vec<Effect>),
    /// The catalog may now show the user more.
    Grant,
    /// It may change any rows, also through triggers, views and functions.
    Opaque,
}

/// What a statement does to one table.
#[derive(Debug, PartialEq)]
pub(crate) struct Effect {
    pub(crate) database: String,
    /// `None` for all tables of the database.
    pub(crate) table: Option<String>,
    pub(crate) kind: EffectKind,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum EffectKind {
    Harmless,
    Truncated,
    /// The index of this name is dropped or renamed.
    IndexGone(String),
    /// A column gets a new name, or is dropped. The statement has another effect for what that does to the rows.
    ColumnMoved {
        from: String,
        to: Option<String>,
    },
    Rewritten {
        cause: String,
        keeps_keys: bool,
        /// It renames something that a foreign key may refer to, or adds a key that cascades.
        moves_cascades: bool,
    },
}

fn rewritten(cause: impl Into<String>) -> EffectKind {
    EffectKind::Rewritten { cause: cause.into(), keeps_keys: false, moves_cascades: false }
}

fn moved(cause: impl Into<String>) -> EffectKind {
    EffectKind::Rewritten { cause: cause.into(), keeps_keys: false, moves_cascades: true }
}

impl Statement {
    pub(crate) fn read(logged: &binlog::Statement<'_>) -> Self {
        let starts_with =
            |word: &str| logged.text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        let after =
            |start: &str| logged.text.strip_prefix(start.as_bytes()).map(|rest| String::from_utf8_lossy(rest).into());
        match logged.text {
            b"BEGIN" => return Self::Begin,
            b"COMMIT" => return Self::Commit,
            // These may be long, so they are not split into tokens.
            _ if ["insert", "replace"].into_iter().any(starts_with) => return Self::Opaque,
            _ => {}
        }
        if let Some(outcome) = after("XA COMMIT ").map(Self::XaCommit).or(after("XA ROLLBACK ").map(Self::XaRollback)) {
            return outcome;
        }
        let text = String::from_utf8_lossy(logged.text);
        let ansi_tokens = mysql_sql::tokens_with_ansi_quotes(&text, logged.has_backslash_escapes);
        let usual_tokens = mysql_sql::tokens(&text, logged.has_backslash_escapes);
        let statement = Self::parse(&ansi_tokens, logged);
        if ansi_tokens == usual_tokens {
            return statement;
        }
        // A backslash in double quotes gives two readings, by `ANSI_QUOTES`, and the effects of both count.
        match (statement, Self::parse(&usual_tokens, logged)) {
            (Self::Definition(mut effects), Self::Definition(others)) => {
                // `TRUNCATE` takes no string, so its double quotes hold a name.
                effects.extend(others.into_iter().filter(|effect| effect.kind != EffectKind::Truncated));
                Self::Definition(effects)
            }
            (one, other) if one == other => one,
            _ => Self::Opaque,
        }
    }

    fn parse(tokens: &[Token], logged: &binlog::Statement<'_>) -> Self {
        let mut parser = Parser { rest: tokens, database: &String::from_utf8_lossy(logged.database) };
        if parser.take("xa start") {
            Self::XaStart
        } else if parser.take("grant") {
            Self::Grant
        } else if parser.take("rollback") {
            Self::Rollback { is_whole: parser.rest.is_empty() }
        } else {
            parser.definition(logged.uses_temporary_table).map_or(Self::Opaque, Self::Definition)
        }
    }
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a [Token],
    /// The database of a name that is not qualified.
    database: &'a str,
}

impl<'a> TakeTokens<'a> for Parser<'a> {
    fn rest(&mut self) -> &mut &'a [Token] {
        &mut self.rest
    }
}

impl<'a> Parser<'a> {
    /// Whether any of these comes anywhere in the rest.
    fn has_any(self, choices: &[&str]) -> bool {
        (0..self.rest.len()).any(|start| Self { rest: &self.rest[start..], ..self }.take_any(choices))
    }

    fn identifier(&mut self) -> Option<&'a str> {
        self.rest.split_off_first()?.name()
    }

    /// Consumes the name of a table, to which the statement does this.
    fn table(&mut self, kind: EffectKind) -> Option<Effect> {
        let first = self.identifier()?;
        let (database, table) = if self.take_sign('.') { (first, self.identifier()?) } else { (self.database, first) };
        Some(Effect { database: database.to_owned(), table: Some(table.to_owned()), kind })
    }

    /// The parts between the commas, apart from those in brackets.
    fn clauses(self) -> Vec<Self> {
        let mut depth = 0;
        let clauses = self.rest.split(|token| {
            depth += i64::from(*token == Token::Sign('(')) - i64::from(*token == Token::Sign(')'));
            depth == 0 && *token == Token::Sign(',')
        });
        clauses.map(|rest| Self { rest, ..self }).collect()
    }

    /// Returns `None` for a statement that it does not know.
    fn definition(&mut self, uses_temporary_table: bool) -> Option<Vec<Effect>> {
        if self.take("truncate") {
            self.take("table");
            // A temporary table hides the real one of its name.
            let kind = if uses_temporary_table {
                rewritten("the table may have been truncated")
            } else {
                EffectKind::Truncated
            };
            return Some(vec![self.table(kind)?]);
        }
        if self.take_any(&["drop database", "drop schema"]) {
            self.take("if exists");
            let database = self.identifier()?.to_owned();
            return Some(vec![Effect { database, table: None, kind: rewritten("its database was dropped") }]);
        }
        if self.take_any(&["drop table", "drop tables"]) {
            self.take("if exists");
            return self.clauses().iter_mut().map(|name| name.table(rewritten("the table was dropped"))).collect();
        }
        if self.take_any(&["rename table", "rename tables"]) {
            let mut effects = Vec::new();
            for mut pair in self.clauses() {
                effects.push(pair.table(moved("the table was renamed or swapped"))?);
                pair.take("to");
                effects.push(pair.table(moved("the table was renamed or swapped"))?);
            }
            return Some(effects);
        }
        if self.take("create table") {
            self.take("if not exists");
            // In the row format, the server logs the columns of `CREATE TABLE ... SELECT`, and then its rows.
            let has_query = self.has_any(&["select", "values row", "table"]);
            return if has_query { None } else { Some(vec![self.table(EffectKind::Harmless)?]) };
        }
        if self.take("drop index") {
            let index = self.identifier()?.to_owned();
            self.take("on");
            return Some(vec![self.table(EffectKind::IndexGone(index))?]);
        }
        if self.take("alter table") {
            let table = self.table(EffectKind::Harmless)?;
            let mut effects = Vec::new();
            for mut clause in self.clauses() {
                let on_table = |kind| Effect { database: table.database.clone(), table: table.table.clone(), kind };
                effects.extend(clause.moved_column().map(on_table));
                let kind = clause.alteration(&mut effects)?;
                effects.push(on_table(kind));
            }
            return Some(effects);
        }
        self.take_any(&HARMLESS).then(Vec::new)
    }

    /// The column that one clause of `ALTER TABLE` renames or drops.
    fn moved_column(mut self) -> Option<EffectKind> {
        self.skip_harmless_options();
        if self.take_any(&["rename column", "change column", "change"]) {
            let from = self.identifier()?.to_owned();
            self.take("to");
            return Some(EffectKind::ColumnMoved { from, to: Some(self.identifier()?.to_owned()) });
        }
        if self.take_any(&["modify column", "modify"]) {
            // The column takes the letter case that the statement has.
            let name = self.identifier()?;
            return Some(EffectKind::ColumnMoved { from: name.to_owned(), to: Some(name.to_owned()) });
        }
        if !self.take("drop") || self.take("partition") || self.take_any(&CONSTRAINTS) {
            return None;
        }
        self.take("column");
        Some(EffectKind::ColumnMoved { from: self.identifier()?.to_owned(), to: None })
    }

    /// What one clause of `ALTER TABLE` does to its table. Its effects on other tables are added to `others`.
    fn alteration(&mut self, others: &mut Vec<Effect>) -> Option<EffectKind> {
        self.skip_harmless_options();
        if self.rest.is_empty() || self.take_any(&HARMLESS_CLAUSES) {
            return Some(EffectKind::Harmless);
        }
        let of_column = |column: &str, how: &str, moves_cascades| EffectKind::Rewritten {
            cause: format!("column `{column}` {how}"),
            keeps_keys: true,
            moves_cascades,
        };
        Some(if self.take_any(&["drop partition", "truncate partition"]) {
            rewritten("a partition was dropped or truncated")
        } else if self.take("exchange partition") {
            self.identifier();
            self.take("with table");
            others.push(self.table(rewritten("the table was exchanged with a partition"))?);
            rewritten("a partition was exchanged")
        } else if self.take("drop primary key") {
            EffectKind::IndexGone("PRIMARY".into())
        } else if self.take_any(&["drop index", "drop key", "drop constraint", "rename index", "rename key"]) {
            EffectKind::IndexGone(self.identifier()?.to_owned())
        } else if self.take("drop") {
            if self.take_any(&CONSTRAINTS) {
                return Some(EffectKind::Harmless);
            }
            self.take("column");
            of_column(self.identifier()?, "was dropped", false)
        } else if self.take("add") {
            self.addition()?
        } else if self.take("rename column") {
            of_column(self.identifier()?, "was renamed", true)
        } else if self.take_any(&["rename to", "rename as", "rename"]) {
            others.push(self.table(moved("the table was renamed or swapped"))?);
            moved("the table was renamed or swapped")
        } else if self.take_any(&["change column", "change"]) {
            moved(format!("column `{}` was renamed or altered", self.identifier()?))
        } else if self.take_any(&["modify column", "modify"]) {
            rewritten(format!("column `{}` was altered", self.identifier()?))
        } else {
            rewritten("the table was altered in a way that may change its rows")
        })
    }

    /// Options need no commas between them.
    fn skip_harmless_options(&mut self) {
        loop {
            let mut option = *self;
            let is_engine = option.take("engine");
            if !is_engine && !option.take_any(&HARMLESS_OPTIONS) {
                return;
            }
            option.take_sign('=');
            let value = option.rest.split_off_first();
            if is_engine && !value.and_then(Token::name).is_some_and(|name| name.eq_ignore_ascii_case("innodb")) {
                return;
            }
            *self = option;
        }
    }

    /// What follows `ADD`.
    fn addition(&mut self) -> Option<EffectKind> {
        if self.has_any(&["references"]) && self.has_any(&["cascade", "set null", "set default"]) {
            return Some(moved("a foreign key that cascades was added"));
        }
        // Without a strict mode, a new primary key turns nulls into zeros.
        let is_primary = self.has_any(&["primary key"]);
        if self.take_any(&CONSTRAINTS) {
            return Some(if is_primary { rewritten("a primary key was added") } else { EffectKind::Harmless });
        }
        self.take("column");
        let columns = if self.take_sign('(') { self.clauses() } else { vec![*self] };
        for mut column in columns {
            let name = column.identifier()?;
            if column.gives_values() {
                let cause = format!("column `{name}` was added with a value for the older rows");
                return Some(EffectKind::Rewritten { cause, keeps_keys: true, moves_cascades: false });
            }
        }
        Some(EffectKind::Harmless)
    }

    fn gives_values(&mut self) -> bool {
        while !self.rest.is_empty() {
            if self.take_any(&["default null", "timestamp null"]) {
                continue;
            }
            if self.take_any(&GIVING_VALUES) {
                return true;
            }
            self.rest = &self.rest[1..];
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tables that a statement in the database `shop` changes, each with a mark for how.
    fn changed(sql: &str) -> String {
        let logged = binlog::Statement {
            text: sql.as_bytes(),
            database: b"shop",
            client_collation: None,
            has_backslash_escapes: true,
            uses_temporary_table: false,
            changed_databases: None,
        };
        let Statement::Definition(effects) = Statement::read(&logged) else { return "any".into() };
        let describe = |effect: &Effect| {
            let mark = match effect.kind {
                EffectKind::Harmless | EffectKind::IndexGone(_) | EffectKind::ColumnMoved { .. } => return None,
                EffectKind::Truncated => "emptied",
                EffectKind::Rewritten { keeps_keys: true, .. } => "columns",
                EffectKind::Rewritten { .. } => "rows",
            };
            Some(format!("{}.{} {mark}", effect.database, effect.table.as_deref().unwrap_or("*")))
        };
        Vec::from_iter(effects.iter().filter_map(describe)).join(", ")
    }

    #[test]
    fn everyday_statements_that_keep_the_rows_need_no_snapshot() {
        for sql in [
            "ALTER TABLE t ADD COLUMN note varchar(10) NULL DEFAULT NULL COMMENT 'not null' AFTER id, ALGORITHM=INSTANT",
            "ALTER TABLE t ADD (a int, b decimal(5,2)), ADD seen timestamp NULL",
            "ALTER TABLE t ADD UNIQUE KEY u (a, b), ADD KEY k (c), DROP INDEX old, RENAME INDEX a TO b, LOCK = NONE",
            "ALTER TABLE t ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES p (id), DROP CHECK c",
            "ALTER TABLE t ALTER COLUMN a SET DEFAULT 5",
            "ALTER TABLE t COMMENT 'x' AUTO_INCREMENT=5 ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
            "/*!40000 ALTER TABLE `t` DISABLE KEYS */",
            "ALTER TABLE t ADD PARTITION (PARTITION p9 VALUES LESS THAN (9), PARTITION p10 VALUES LESS THAN (10))",
            "CREATE TABLE IF NOT EXISTS t (id int PRIMARY KEY)",
            "CREATE INDEX i ON t (a)",
            "DROP INDEX i ON t",
            "DROP TEMPORARY TABLE IF EXISTS t",
            "CREATE DEFINER=`root`@`%` TRIGGER x AFTER INSERT ON t FOR EACH ROW DELETE FROM u",
            "REVOKE SELECT ON shop.t FROM u",
            "OPTIMIZE TABLE t",
        ] {
            assert_eq!(changed(sql), "", "{sql}");
        }
    }

    #[test]
    fn anything_else_changes_the_tables_that_it_names() {
        for (sql, expected) in [
            ("/* app */ truncate `other`.`a``b`", "other.a`b emptied"),
            ("DROP TABLE `a`,`x`.`b` /* generated by server */", "shop.a rows, x.b rows"),
            ("DROP DATABASE IF EXISTS shop", "shop.* rows"),
            ("RENAME TABLE t TO _t_del, _t_gho TO t", "shop.t rows, shop._t_del rows, shop._t_gho rows, shop.t rows"),
            ("ALTER TABLE x.a RENAME b", "shop.b rows, x.a rows"),
            ("ALTER TABLE t ADD a int NOT NULL", "shop.t columns"),
            ("ALTER TABLE t ADD (a int, b int DEFAULT 1)", "shop.t columns"),
            ("ALTER TABLE t ADD a int AS (id + 1)", "shop.t columns"),
            (r#"ALTER TABLE t ADD "c\" int DEFAULT 7, ADD "d" int"#, "shop.t columns"),
            (r#"ALTER TABLE t ADD c int COMMENT "a\"b", ADD d int DEFAULT 7"#, "shop.t columns"),
            (r#"TRUNCATE "a\b""#, r"shop.a\b emptied"),
            ("ALTER TABLE t ADD a timestamp", "shop.t columns"),
            ("ALTER TABLE t DROP `index`, RENAME COLUMN a TO b", "shop.t columns, shop.t columns"),
            ("ALTER TABLE t ADD PRIMARY KEY (a)", "shop.t rows"),
            ("ALTER TABLE t MODIFY a varchar(2)", "shop.t rows"),
            ("ALTER TABLE t COMMENT 'x' ENGINE=BLACKHOLE", "shop.t rows"),
            ("ALTER TABLE t CONVERT TO CHARACTER SET latin1", "shop.t rows"),
            ("ALTER TABLE t ALGORITHM=COPY, TRUNCATE PARTITION p0", "shop.t rows"),
            ("ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE x.u", "x.u rows, shop.t rows"),
            ("ALTER TABLE t IMPORT TABLESPACE", "shop.t rows"),
            ("ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES p (id) ON DELETE SET NULL", "shop.t rows"),
            ("CREATE TABLE t SELECT * FROM u", "any"),
            ("/* app */ UPDATE t SET a = 1", "any"),
            ("SELECT `shop`.`f`()", "any"),
            ("ALTER TABLE", "any"),
        ] {
            assert_eq!(changed(sql), expected, "{sql}");
        }
    }
}
