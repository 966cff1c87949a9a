//! The catalog tree. Each branch loads when first opened, apart from the others.

use std::collections::{HashMap, HashSet};

use lakelens_core::{
    ColumnInfo, Connection, ConnectionKind, Error, LOCAL, Lakelens, Listing, TableId, TableInfo, TableName,
};

use super::Remote;

/// How many unopened namespaces a filter searches at a time.
const SEARCHES_IN_FLIGHT: usize = 8;

/// A connection, or a namespace in one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Branch {
    pub connection: String,
    pub namespace: Vec<String>,
}

impl Branch {
    pub fn root(connection: &str) -> Self {
        Self { connection: connection.into(), namespace: Vec::new() }
    }

    pub fn child(&self, name: &str) -> Self {
        Self { connection: self.connection.clone(), namespace: [&self.namespace[..], &[name.to_owned()]].concat() }
    }

    pub fn table(&self, name: &str) -> TableName {
        TableName {
            connection: self.connection.clone(),
            id: TableId { namespace: self.namespace.clone(), name: name.into() },
        }
    }
}

pub enum Node<'a> {
    /// `None` for the built-in lakehouse.
    Connection(Branch, Option<&'a Connection>),
    Namespace(Branch),
    Table {
        parent: &'a Branch,
        name: &'a str,
        is_view: bool,
    },
    /// In a plain bucket, with its URL.
    File {
        connection: &'a str,
        name: &'a str,
        url: String,
    },
    Column(&'a ColumnInfo),
    Loading,
    Note(&'static str),
    Failed(Branch, &'a Error),
}

pub struct Row<'a> {
    pub depth: usize,
    pub is_open: bool,
    pub node: Node<'a>,
}

#[derive(Default)]
pub struct Tree {
    pub filter: String,
    pub connections: Remote<Vec<Connection>>,
    pub stale_views: Remote<Vec<TableName>>,
    listings: HashMap<Branch, Remote<Listing>>,
    open_branches: HashSet<Branch>,
    /// The open tables, by their branch and name.
    columns: HashMap<Branch, HashMap<String, Remote<TableInfo>>>,
}

impl Tree {
    pub fn saved(&self) -> &[Connection] {
        self.connections.value().map_or(&[], Vec::as_slice)
    }

    pub fn bucket(&self, name: &str) -> Option<&Connection> {
        self.saved().iter().find(|saved| saved.name == name && saved.kind == ConnectionKind::S3)
    }

    pub fn is_stale(&self, table: &TableName) -> bool {
        self.stale_views.value().is_some_and(|stale| stale.contains(table))
    }

    pub fn open(&mut self, lakelens: &Lakelens, branch: Branch) {
        self.load_once(lakelens, &branch);
        self.open_branches.insert(branch);
    }

    fn load_once(&mut self, lakelens: &Lakelens, branch: &Branch) {
        self.listings
            .entry(branch.clone())
            .or_insert_with(|| Remote::new(lakelens.list(branch.connection.clone(), branch.namespace.clone())));
    }

    pub fn toggle(&mut self, lakelens: &Lakelens, branch: Branch) {
        if !self.open_branches.remove(&branch) {
            self.open(lakelens, branch);
        } else if self.listings.get(&branch).is_some_and(|listing| listing.value().is_none()) {
            // Closing cancels a slow load, and opening again retries a failed one.
            self.listings.remove(&branch);
        }
    }

    pub fn toggle_table(&mut self, lakelens: &Lakelens, parent: Branch, name: String) {
        let table = parent.table(&name);
        let open = self.columns.entry(parent).or_default();
        if open.remove(&name).is_none() {
            open.insert(name, Remote::new(lakelens.describe(table)));
        }
    }

    /// Reloads what is open under `root`, or everywhere, and forgets the rest.
    pub fn refresh(&mut self, lakelens: &Lakelens, root: Option<&Branch>) {
        let is_under = |branch: &Branch| {
            root.is_none_or(|root| {
                root.connection == branch.connection && branch.namespace.starts_with(&root.namespace)
            })
        };
        self.stale_views.load(lakelens.stale_views());
        self.listings.retain(|branch, _| !is_under(branch) || self.open_branches.contains(branch));
        for (branch, listing) in self.listings.iter_mut().filter(|(branch, _)| is_under(branch)) {
            listing.load(lakelens.list(branch.connection.clone(), branch.namespace.clone()));
        }
        for (branch, tables) in self.columns.iter_mut().filter(|(branch, _)| is_under(branch)) {
            tables.iter_mut().for_each(|(name, info)| info.load(lakelens.describe(branch.table(name))));
        }
    }

    pub fn poll(&mut self, lakelens: &Lakelens) {
        self.stale_views.poll();
        self.listings.values_mut().for_each(|listing| _ = listing.poll());
        self.columns.values_mut().flat_map(HashMap::values_mut).for_each(|info| _ = info.poll());
        if self.filter.trim().is_empty() {
            return;
        }
        let room =
            SEARCHES_IN_FLIGHT.saturating_sub(self.listings.values().filter(|listing| listing.is_pending()).count());
        // A bucket may have millions of folders, so only its open ones are searched.
        let children = self.listings.iter().filter(|(branch, _)| self.bucket(&branch.connection).is_none()).flat_map(
            |(branch, listing)| {
                listing.value().into_iter().flat_map(|listing| &listing.namespaces).map(|name| branch.child(name))
            },
        );
        for branch in children.filter(|child| !self.listings.contains_key(child)).take(room).collect::<Vec<_>>() {
            self.load_once(lakelens, &branch);
        }
    }

    /// Every row that scrolling could show, top to bottom.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let (mut rows, filter) = (Vec::new(), self.filter.trim().to_lowercase());
        for saved in std::iter::once(None).chain(self.saved().iter().map(Some)) {
            let branch = Branch::root(saved.map_or(LOCAL, |saved| &saved.name));
            let is_open = self.open_branches.contains(&branch);
            rows.push(Row { depth: 0, is_open, node: Node::Connection(branch.clone(), saved) });
            if is_open && !self.push_children(&branch, &filter, &mut rows) {
                rows.push(Row { depth: 1, is_open: false, node: Node::Note("No matches") });
            }
        }
        rows
    }

    /// Returns whether it added a row.
    fn push_children<'a>(&'a self, branch: &Branch, filter: &str, rows: &mut Vec<Row<'a>>) -> bool {
        let (depth, before) = (branch.namespace.len() + 1, rows.len());
        let leaf = |depth, node| Row { depth, is_open: false, node };
        let matches = |name: &str| filter.is_empty() || name.to_lowercase().contains(filter);
        let Some((parent, listing)) = self.listings.get_key_value(branch) else { return false };
        let Some(listing) = listing.value() else {
            rows.push(leaf(depth, listing.error().map_or(Node::Loading, |error| Node::Failed(branch.clone(), error))));
            return true;
        };
        for name in &listing.namespaces {
            let (child, is_match) = (branch.child(name), matches(name));
            let is_open = self.open_branches.contains(&child) || !is_match;
            rows.push(Row { depth, is_open, node: Node::Namespace(child.clone()) });
            if is_open && !self.push_children(&child, if is_match { "" } else { filter }, rows) && !is_match {
                rows.pop();
            }
        }
        let (open_tables, bucket) = (self.columns.get(branch), self.bucket(&branch.connection));
        let tables =
            listing.tables.iter().map(|name| (name, false)).chain(listing.views.iter().map(|name| (name, true)));
        for (name, is_view) in tables.filter(|(name, _)| matches(name)) {
            if let Some(url) = bucket.and_then(|bucket| bucket.file_url(&branch.child(name).namespace)) {
                rows.push(leaf(depth, Node::File { connection: &parent.connection, name, url }));
                continue;
            }
            let info = open_tables.and_then(|tables| tables.get(name));
            rows.push(Row { depth, is_open: info.is_some(), node: Node::Table { parent, name, is_view } });
            match info.map(|info| (info.value(), info.error())) {
                Some((Some(info), _)) => {
                    rows.extend(info.columns.iter().map(|column| leaf(depth + 1, Node::Column(column))))
                }
                Some((None, error)) => {
                    rows.push(leaf(depth + 1, error.map_or(Node::Loading, |error| Node::Failed(branch.clone(), error))))
                }
                None => {}
            }
        }
        if rows.len() == before && filter.is_empty() {
            rows.push(leaf(
                depth,
                Node::Note(if bucket.is_some() {
                    "No files yet"
                } else if depth == 1 {
                    "No namespaces yet"
                } else {
                    "No tables yet"
                }),
            ));
        }
        rows.len() > before
    }
}
