//! The PostgreSQL whose answers are taken as right. It sorts text by bytes, and its time zone is UTC.

use postgres::types::Type;
use postgres::{Client, NoTls, SimpleQueryMessage};
use tallyflow::Timestamp;

use crate::answers::Cell;
use crate::server::Server;

const SETTINGS: &str = "
    datestyle = 'ISO'
    timezone = 'UTC'
    extra_float_digits = 1
    jit = off
    statement_timeout = '60s'
";

pub struct Reference {
    client: Client,
    _server: Server,
}

impl Reference {
    pub fn start() -> Reference {
        let server = Server::with(SETTINGS);
        Reference { client: Client::connect(&server.socket(), NoTls).unwrap(), _server: server }
    }

    /// Runs any number of statements, which must succeed.
    pub fn run(&mut self, statements: &str) {
        if let Err(error) = self.client.batch_execute(statements) {
            panic!("{}\n{statements:.2000}", describe(error));
        }
    }

    pub fn query(&mut self, query: &str) -> Result<Vec<Vec<Cell>>, String> {
        // A simple query gives every value as text, but only a prepared one gives the types.
        let statement = self.client.prepare(query).map_err(describe)?;
        let mut rows = Vec::new();
        for message in self.client.simple_query(query).map_err(describe)? {
            if let SimpleQueryMessage::Row(row) = message {
                let columns = statement.columns().iter().enumerate();
                rows.push(columns.map(|(index, column)| cell(row.get(index), column.type_())).collect());
            }
        }
        Ok(rows)
    }
}

fn describe(error: postgres::Error) -> String {
    match error.as_db_error() {
        Some(refusal) => format!("PostgreSQL: {}", refusal.message()),
        None => format!("PostgreSQL: {error}"),
    }
}

fn cell(text: Option<&str>, column_type: &Type) -> Cell {
    let Some(text) = text else { return Cell::Null };
    match *column_type {
        Type::BOOL => Cell::Bool(text == "t"),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => Cell::exact(text),
        Type::FLOAT8 => Cell::float(text.parse().unwrap()),
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => Cell::Time(Timestamp::parse(text).unwrap()),
        Type::JSON | Type::JSONB => Cell::json(text),
        _ => Cell::Text(text.into()),
    }
}
