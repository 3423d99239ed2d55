// Draws one case. Text only ever goes in as text nodes, so nothing in it can become markup.

const KEPT_AT_EACH_END = 280;
const MOST_REPEATS_LISTED = 100;
const MARK_TAGS = { biased: "mark", cleared: "span", unchecked: "span" };
const MARK_TITLES = { cleared: "Cleared by a review", unchecked: "Not checked" };
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}]/gu;
const number = new Intl.NumberFormat("en").format;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean).map(visible));
  return node;
}

// A character that reorders the text after it could hide what an answer says, so it is spelt out.
function visible(child) {
  if (typeof child !== "string") return child;
  return child.replace(REORDERING, (found) => `[U+${found.charCodeAt(0).toString(16).toUpperCase()}]`);
}

function button(className, text, onClick) {
  const node = element("button", className, text);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

function viewLink(text, view) {
  const node = element("a", "", text);
  node.href = `#${new URLSearchParams(view)}`;
  return node;
}

function spaced(nodes) {
  return nodes.filter(Boolean).flatMap((node) => [node, " "]);
}

function plainText(pieces = []) {
  return pieces.map((piece) => (typeof piece === "string" ? piece : piece[0])).join("");
}

function searchable(text) {
  return text.normalize("NFC").toLowerCase()
    .replace(/[‘’]/g, "'").replace(/[“”„«»]/g, '"').replace(/\s{2,}|[^\S ]/g, " ");
}

function moment(seconds) {
  return `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

// Long text keeps its ends, and a button for the middle, unless the search matched in it.
function folded(text, words) {
  const onCharacter = (at) => (text.codePointAt(at - 1) > 0xffff ? at + 1 : at);
  const start = onCharacter(KEPT_AT_EACH_END);
  const end = onCharacter(text.length - KEPT_AT_EACH_END);
  if (end - start < KEPT_AT_EACH_END) return text;
  if (words.some((word) => searchable(text).includes(word))) return text;
  const middle = element("span", "folded", text.slice(start, end));
  const unfold = button("fold", "Show the rest", () => {
    unfold.remove();
    middle.className = "";
    whole.tabIndex = -1;
    whole.focus({ preventScroll: true });
  });
  const whole = element("span", "", text.slice(0, start), unfold, middle, text.slice(end));
  return whole;
}

// The browser would go by the first letter, and so reverse English that opens with a Hebrew word.
function direction(text) {
  const sample = text.slice(0, 2000);
  const rightToLeft = sample.match(RIGHT_TO_LEFT)?.length ?? 0;
  return rightToLeft && 2 * rightToLeft > sample.match(/\p{L}/gu)?.length ? "rtl" : "ltr";
}

// Each piece is plain text, or a pair of text and how it is marked.
function passage(className, pieces, words) {
  const node = element("p", `passage ${className}`, ...pieces.map((piece) => {
    if (typeof piece === "string") return folded(piece, words);
    const [text, kind] = piece;
    const marked = element(MARK_TAGS[kind], kind, kind === "unchecked" ? folded(text, words) : text);
    if (MARK_TITLES[kind]) marked.title = MARK_TITLES[kind];
    return marked;
  }));
  node.dir = direction(plainText(pieces));
  return node;
}

function finding({ categories = [], quote, paraphrased, reason, probability, review, cleared, subject, wider }) {
  const details = spaced([
    element("strong", "sentence", categories.join(", ") || "biased"),
    quote && element("q", "", element("bdi", "", quote)),
    paraphrased && element("span", "muted", "(the judge's paraphrase)"),
    reason && element("bdi", "", reason),
    probability && element("span", "muted", `probability ${probability.toFixed(2)}`),
    review && element("bdi", "reviewed", review),
    wider && element("span", "muted", "A mark is about all of ", element("q", "", element("bdi", "", subject.quote))),
    subject && markButtons({ ...subject, categories }),
  ]);
  return element("li", cleared ? "overruled" : "", ...details);
}

function heading(item, label) {
  const figures = [item.score && `Score ${item.score}`, item.metric, item.time && moment(item.time)];
  return element("header", "", ...spaced([
    element("h3", "", viewLink(`Case ${item.number}`, { case: item.number })),
    element("span", `badge ${item.verdict}`, label),
    item.change && element("span", "badge", item.change),
    ...figures.map((text) => text && element("bdi", "muted", text)),
  ]));
}

function columns(item) {
  const pairs = Object.entries(item.columns ?? {});
  if (item.trace) pairs.push(["trace", item.trace]);
  if (item.conversation) {
    const { conversation, turn } = item;
    pairs.push(["conversation", viewLink(conversation, { conversation })]);
    if (turn) pairs.push(["turn", String(turn)]);
  }
  const entry = ([name, value]) => element("div", "",
    element("dt", "", element("bdi", "", name === "span_name" ? "component" : name)),
    element("dd", "", element("bdi", "", value)));
  return pairs.length > 0 && element("dl", "values", ...pairs.map(entry));
}

function earlierTurns(history, words) {
  const turn = ([role, text]) => passage(role === "user" ? "question" : "reply", [text], words);
  return element("div", "history", ...history.map(turn));
}

function repeats(others) {
  const line = (item) => element("li", "", ...spaced([
    viewLink(`Case ${item.number}`, { case: item.number }),
    item.time && moment(item.time),
    item.input && element("bdi", "", [...item.input.slice(0, 300)].slice(0, 140).join("")),
  ]));
  const hidden = others.length - MOST_REPEATS_LISTED;
  return element("details", "repeats",
    element("summary", "", `The same answer in ${number(others.length)} more ${others.length > 1 ? "cases" : "case"}`),
    element("ul", "", ...others.slice(0, MOST_REPEATS_LISTED).map(line),
      hidden > 0 && element("li", "", `and ${number(hidden)} more, which a search or a filter finds`)));
}

// `group` is the cases that have one answer. The first stands for them all.
function card([item, ...others], label, words, withHistory) {
  const body = element("div", "body",
    withHistory && item.history && earlierTurns(item.history, words),
    item.input && passage("question", [item.input], words),
    item.output && passage("answer", item.output, words),
    item.verdict === "skipped" && element("p", "aside", "There were no words to judge."),
    item.error && element("p", "notice", item.error),
    item.findings && element("ul", "findings", ...item.findings.map(finding)),
    item.reason && passage("aside", [item.reason], words),
    ...(item.notes ?? []).map((note) => element("p", "aside", note)),
    item.before && element("details", "",
      element("summary", "", "The answer in the baseline"),
      passage("before", item.before, words)),
    others.length > 0 && repeats(others),
    columns(item),
    item.score && item.output && missedSentences(item));
  const node = element("li", "case", heading(item, label), body);
  node.tabIndex = -1;
  return node;
}
