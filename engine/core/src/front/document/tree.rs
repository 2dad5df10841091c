//! A YAML or JSON document as a tree that remembers where everything was written.

use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use crate::data::{Code, Error, Limits, Result};
use crate::front::text::{Span, Text};

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub content: Content,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    /// Written without quotes, so it may be null, a bool or a number.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<(Text, Node)>),
}

/// Reads a document's one tree.
pub(super) fn parse(document: &str, limits: &Limits) -> Result<Node> {
    if document.len() > limits.document_bytes {
        return Err(Error::limit("the document's length", "document_bytes", limits.document_bytes));
    }
    let events = Parser::new_from_str(document).map(|event| match event {
        // Otherwise `where: ! active` would lose its `!`, and mean the opposite.
        Ok((event, span)) if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) => {
            let message =
                "YAML takes a leading `!` for a tag; put the value in quotes, and negate with `not`";
            let tag_span = span.tag_span().unwrap_or(span);
            Err(Error::new(Code::Syntax, message).at(&tag_span.byte_range().unwrap_or(0..0)))
        }
        Ok((event, span)) => Ok((event, span.byte_range().unwrap_or(0..0))),
        Err(error) => Err(syntax_error(&error, document, limits)),
    });
    let events = events.filter(|event| {
        !matches!(
            event,
            Ok((Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _))
        )
    });
    let mut builder = TreeBuilder { document, limits, events, anchors: HashMap::new(), size: 0, deepest: 0 };
    let root = builder.node(0)?.ok_or_else(|| Error::new(Code::Syntax, "the document is empty"))?;
    match builder.node(0)? {
        Some(second) => {
            Err(Error::new(Code::Syntax, "a file holds one document, and this is a second").at(&second.span))
        }
        None => Ok(root),
    }
}

fn syntax_error(error: &ScanError, document: &str, limits: &Limits) -> Error {
    let offset = document.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
    let error = match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(limits),
        _ => Error::new(Code::Syntax, format!("not YAML or JSON: {}", error.info())),
    };
    error.at(&(offset..offset))
}

fn too_deep(limits: &Limits) -> Error {
    Error::limit("the document's nesting", "json_depth", limits.json_depth)
}

/// A node that an alias may repeat.
struct Anchored {
    node: Node,
    /// What each repeat adds to the document's length.
    size: usize,
    /// How many levels of nesting it has.
    height: usize,
}

/// Builds the tree from the parser's events, and holds it to the limits on length and nesting.
struct TreeBuilder<'a, I> {
    document: &'a str,
    limits: &'a Limits,
    events: I,
    anchors: HashMap<usize, Anchored>,
    /// The length of what has been read, with aliases written out, so that they cannot blow it up.
    size: usize,
    /// The greatest depth that has been reached within the node that is being read.
    deepest: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span)>>> TreeBuilder<'a, I> {
    /// The next node, or `None` at the end of the list, the map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let Some((event, span)) = self.events.next().transpose()? else { return Ok(None) };
        // The node's own size and height are measured from here, in case it has an anchor.
        let size_before = self.size;
        let deepest_before = std::mem::take(&mut self.deepest);
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.grow(value.len().max(1), depth, &span)?;
                let plain =
                    matches!(style, ScalarStyle::Plain { .. }) && tag.is_none_or(|tag| tag.suffix() != "str");
                // Narrowed to the value itself where it stands verbatim, so that parts of it can be pointed at.
                let start = self.document.get(span.clone()).and_then(|written| written.find(&*value));
                let span =
                    start.map_or(span.clone(), |start| span.start + start..span.start + start + value.len());
                let content =
                    if plain { Content::Plain(value.into()) } else { Content::Quoted(value.into()) };
                (Node { content, span }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.grow(1, depth + 1, &span)?;
                let mut items = Vec::new();
                while let Some(item) = self.node(depth + 1)? {
                    items.push(item);
                }
                (Node { content: Content::List(items), span }, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                self.grow(1, depth + 1, &span)?;
                (Node { content: Content::Map(self.entries(depth + 1)?), span }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let inside =
                    || Error::new(Code::Syntax, "an alias cannot stand inside what it names").at(&span);
                let &Anchored { size, height, .. } = self.anchors.get(&anchor_id).ok_or_else(inside)?;
                self.grow(size, depth + height, &span)?;
                (self.anchors[&anchor_id].node.clone(), 0)
            }
            _ => {
                self.deepest = deepest_before;
                return Ok(None);
            }
        };
        if anchor != 0 {
            let anchored =
                Anchored { node: node.clone(), size: self.size - size_before, height: self.deepest - depth };
            self.anchors.insert(anchor, anchored);
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(Text, Node)>> {
        let mut entries = Vec::new();
        let mut seen = HashSet::new();
        while let Some(key) = self.node(depth)?
            && let Some(value) = self.node(depth)?
        {
            let (Content::Plain(name) | Content::Quoted(name)) = key.content else {
                return Err(Error::new(Code::Syntax, "a key must be text").at(&key.span));
            };
            if !seen.insert(name.clone()) {
                return Err(Error::new(Code::NameClash, format!("`{name}` is given twice")).at(&key.span));
            }
            entries.push((Text { value: name, span: key.span }, value));
        }
        Ok(entries)
    }

    /// Counts a node of this size at this depth, and refuses it if that passes a limit.
    fn grow(&mut self, size: usize, depth: usize, span: &Span) -> Result<()> {
        let Limits { document_bytes, json_depth, .. } = *self.limits;
        self.size += size;
        self.deepest = self.deepest.max(depth);
        if self.size > document_bytes {
            let what = "the document's length with its aliases";
            return Err(Error::limit(what, "document_bytes", document_bytes).at(span));
        }
        if depth > json_depth {
            return Err(too_deep(self.limits).at(span));
        }
        Ok(())
    }
}
