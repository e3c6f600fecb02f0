//! Validates what a request sends, by rendering it in each of the scopes in which it will be sent.

use std::ops::Range;

use reqwest::header::HeaderValue;
use reqwest::{Method, Url};

use super::file::{self, Text, Transports, Words};
use super::language::{Scope, render};
use super::query::{Http, Postgres, Query, Redis, Tcp, Watch, ZooKeeper};
use crate::model::text;
use crate::source::{ConfigError, Source};

pub const TRANSPORTS: &str = "http, redis, tcp, exec, postgres, zookeeper, log or driver";

pub struct Templates<'a> {
    pub source: &'a Source,
    pub scopes: &'a [Scope],
}

impl Templates<'_> {
    /// The query of the table at `place`, if it names a transport.
    pub fn query(&self, table: &Transports, place: Range<usize>) -> Result<Option<Query>, ConfigError> {
        let driver = |arguments: &file::Table<Text>| {
            let arguments = arguments.iter().map(|(key, value)| Ok((key.to_string(), self.any(value)?)));
            arguments.collect::<Result<_, _>>().map(Query::Driver)
        };
        let queries = [
            table.http.as_ref().map(|http| self.http(http)),
            table.redis.as_ref().map(|redis| self.redis(redis)),
            table.tcp.as_ref().map(|tcp| self.tcp(tcp)),
            table.exec.as_ref().map(|words| self.command(words).map(Query::Exec)),
            table.postgres.as_ref().map(|postgres| self.postgres(postgres)),
            table.zookeeper.as_ref().map(|call| self.zookeeper(call.get_ref(), call.span())),
            table.log.as_ref().map(|log| self.log(log)),
            table.driver.as_ref().map(driver),
        ];
        let mut queries = queries.into_iter().flatten();
        match (queries.next(), queries.next()) {
            (query, None) => query.transpose(),
            _ => Err(self
                .source
                .error_at(place, &format!("a request goes one way; keep only one of {TRANSPORTS}"))),
        }
    }

    /// A program and its arguments.
    pub fn command(&self, words: &Words) -> Result<Vec<String>, ConfigError> {
        if words.get_ref().is_empty() {
            return Err(self.source.error_at(words.span(), "the command is empty; name a program first"));
        }
        words.get_ref().iter().map(|word| self.any(word)).collect()
    }

    fn checked<T>(
        &self,
        template: &Text,
        check: fn(&str) -> Result<T, String>,
    ) -> Result<String, ConfigError> {
        self.source.take(template, |template| {
            self.scopes.iter().try_for_each(|scope| check(&render(template, scope)?).map(drop))?;
            Ok(template.clone())
        })
    }

    fn any(&self, template: &Text) -> Result<String, ConfigError> {
        self.checked(template, |_| Ok(()))
    }

    fn optional(&self, template: &Option<Text>) -> Result<Option<String>, ConfigError> {
        template.as_ref().map(|template| self.any(template)).transpose()
    }

    fn http(&self, http: &file::Http) -> Result<Query, ConfigError> {
        let method = self.source.take_optional(&http.method, |method| {
            let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
            let parsed = method.to_uppercase().parse().ok();
            parsed
                .filter(|method: &Method| known.contains(&method.as_str()))
                .ok_or_else(|| format!("unknown method `{method}`; use one of: {}", known.join(", ")))
        })?;
        let headers = http.headers.iter().map(|(name, value)| {
            let name = self.source.take(name, |name| {
                name.parse().map_err(|_| format!("`{name}` cannot name a header; use letters and dashes"))
            })?;
            Ok((name, self.checked(value, header_value)?))
        });
        Ok(Query::Http(Http {
            method: method.unwrap_or(if http.body.is_some() { Method::POST } else { Method::GET }),
            url: self.checked(&http.url, url)?,
            body: self.optional(&http.body)?,
            headers: headers.collect::<Result<_, _>>()?,
        }))
    }

    fn redis(&self, redis: &file::Redis) -> Result<Query, ConfigError> {
        if redis.commands.get_ref().is_empty() {
            return Err(self.source.error_at(redis.commands.span(), "the list is empty; name a command"));
        }
        let commands = redis.commands.get_ref().iter().map(|command| self.checked(command, redis_words));
        let query = Redis {
            port: redis.port.unwrap_or(6379),
            commands: commands.collect::<Result<_, _>>()?,
            route: self.optional(&redis.route)?,
        };
        // Only the reply to the command with the key shows that a redirect left everything undone.
        self.source.take_optional(&redis.route, |route| {
            let key = render(route, &self.scopes[0])?;
            let has_key = |command: &String| {
                render(command, &self.scopes[0])
                    .and_then(|text| redis_words(&text))
                    .is_ok_and(|words| words.contains(&key))
            };
            query
                .commands
                .iter()
                .any(has_key)
                .then_some(())
                .ok_or(format!("no command names the key `{key}`; write it just as it is there"))
        })?;
        Ok(Query::Redis(query))
    }

    fn tcp(&self, tcp: &file::Tcp) -> Result<Query, ConfigError> {
        let filled =
            |text: &str| if text.is_empty() { Err("this is empty; leave it out".into()) } else { Ok(()) };
        Ok(Query::Tcp(Tcp {
            port: tcp.port,
            send: self.optional(&tcp.send)?.unwrap_or_default(),
            until: tcp.until.as_ref().map(|until| self.checked(until, filled)).transpose()?,
        }))
    }

    fn postgres(&self, postgres: &file::Postgres) -> Result<Query, ConfigError> {
        Ok(Query::Postgres(Postgres {
            port: postgres.port.unwrap_or(5432),
            user: self.optional(&postgres.user)?.unwrap_or("postgres".to_owned()),
            password: self.optional(&postgres.password)?,
            database: self.optional(&postgres.database)?,
            query: self.any(&postgres.query)?,
        }))
    }

    fn zookeeper(&self, call: &file::ZooKeeper, place: Range<usize>) -> Result<Query, ConfigError> {
        let ((Some(path), None) | (None, Some(path))) = (&call.create, &call.children) else {
            return Err(self.source.error_at(place, "a call does one thing; give it `create` or `children`"));
        };
        let absolute =
            |path: &str| path.starts_with('/').then_some(()).ok_or(format!("begin `{path}` with a /"));
        let (port, creates) = (call.port.unwrap_or(2181), call.create.is_some());
        Ok(Query::ZooKeeper(ZooKeeper { port, creates, path: self.checked(path, absolute)? }))
    }

    fn log(&self, log: &file::Log) -> Result<Query, ConfigError> {
        let process = log.process.as_ref().map_or("main".to_owned(), Text::to_string);
        Ok(Query::Log(Watch { process, pattern: self.checked(&log.matching, text::pattern)? }))
    }
}

pub fn url(text: &str) -> Result<Url, String> {
    let example = "write one like \"http://{{ node.ip }}:8000/status\"";
    let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL ({error}); {example}"))?;
    match (url.scheme(), url.host_str()) {
        ("http" | "https", Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")) => {
            Err(format!("clients run outside the nodes, so `{text}` reaches none of them; {example}"))
        }
        ("http" | "https", _) => Ok(url),
        _ => Err(format!("`{text}` does not begin with http:// or https://; {example}")),
    }
}

pub fn header_value(text: &str) -> Result<HeaderValue, String> {
    text.parse().map_err(|_| format!("`{text}` cannot be a header's value; keep it to one line"))
}

/// Splits a command as a shell would.
pub fn redis_words(command: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(command).ok_or_else(|| format!("`{command}` has a quote that is not closed"))?;
    if words.is_empty() {
        Err("the command is empty; write one like \"GET key\"".to_owned())
    } else {
        Ok(words)
    }
}
