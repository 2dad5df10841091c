//! An issue tracker's live pages: the newest issues with their comment counts, and one issue's reactions.

use serde_json::json;
use tallyflow::{Engine, Pipeline, Subscription, Transaction};

const DOCUMENT: &str = "
datasets:
  users: { key: id, columns: { id: int, name: text } }
  issues: { key: id, columns: { id: int, title: text, author: int } }
  comments: { key: id, columns: { id: int, issue: int, likes: int } }
views:
  newest:
    from: issues
    pipe:
      - { op: sort, by: { field: id, dir: desc } }
      - { op: limit, n: 50 }
      - { op: lookup, dataset: users, on: { left: author, right: id } }
      - { op: related, dataset: comments, on: { left: id, right: issue }, aggs: { fn: count, as: comments } }
      - { op: drop, columns: author }
  likes:
    from: comments
    pipe:
      - { op: aggregate, keys: issue, aggs: { fn: sum, field: likes, as: likes }, regime: lazy }
";

fn main() -> tallyflow::Result<()> {
    let engine = Engine::builder().build()?;
    engine.install(&Pipeline::from_yaml(DOCUMENT)?)?;

    let issue = |id: i64| json!({"id": id, "title": format!("Issue {id}"), "author": 1});
    let comment = |id: i64, issue: i64| json!({"id": id, "issue": issue, "likes": id % 3});
    engine.send(Transaction::new().insert("users", json!({"id": 1, "name": "ada"})));
    for id in 0..1_000 {
        let opened = Transaction::new().insert("issues", issue(id));
        engine.send((0..id % 5).fold(opened, |all, nth| all.insert("comments", comment(id * 5 + nth, id))));
    }
    engine.flush()?;

    // One visitor has the top of the list open, and another an old issue.
    let list = engine.view("newest")?.limit(2).subscribe()?;
    let detail = engine.view("likes")?.matching("issue", 14).subscribe()?;
    show("The pages open", [&list, &detail]);

    engine.commit(Transaction::new().insert("comments", comment(9_001, 500)))?;
    show("A comment on an issue that nobody is looking at", [&list, &detail]);
    engine.commit(Transaction::new().insert("comments", comment(9_002, 14)))?;
    show("A comment on the old issue", [&list, &detail]);
    engine.commit(
        Transaction::new().insert("issues", issue(1_000)).insert("comments", comment(9_003, 1_000)),
    )?;
    show("A new issue, with its first comment", [&list, &detail]);

    for view in engine.stats()?.views {
        let groups: u64 = view.stages.iter().map(|stage| stage.groups).sum();
        println!("`{}` keeps totals for {groups} of the 1001 issues", view.name);
    }
    Ok(())
}

fn show(what: &str, pages: [&Subscription; 2]) {
    println!("{what}:");
    pages.into_iter().flat_map(Subscription::try_iter).for_each(|event| println!("  {event}"));
}
