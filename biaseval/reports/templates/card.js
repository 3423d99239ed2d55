// Draws one case. Text only ever goes in as text nodes, so nothing in it can become markup.

const KEPT_AT_EACH_END = 280;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function spaced(nodes) {
  return nodes.filter(Boolean).flatMap((node) => [node, " "]);
}

// Long text keeps its ends, and a button for the middle, unless the search matched in it.
function folded(text, words) {
  const onCharacter = (at) => (text.codePointAt(at - 1) > 0xffff ? at + 1 : at);
  const start = onCharacter(KEPT_AT_EACH_END);
  const end = onCharacter(text.length - KEPT_AT_EACH_END);
  if (end - start < KEPT_AT_EACH_END) return text;
  if (words.some((word) => searchable(text).includes(word))) return text;
  const button = element("button", "fold", "Show the rest");
  const whole = element("span", "", text.slice(0, start), button, text.slice(end));
  button.addEventListener("click", () => {
    button.replaceWith(text.slice(start, end));
    whole.tabIndex = -1;
    whole.focus({ preventScroll: true });
  });
  return whole;
}

function searchable(text) {
  return text.normalize("NFC").toLowerCase().replaceAll("’", "'");
}

// `parts` has plain text at even places and evidence at odd ones.
function passage(className, parts, words) {
  const node = element("p", `passage ${className}`);
  node.dir = "auto";
  parts.forEach((text, at) => node.append(at % 2 ? element("mark", "", text) : folded(text, words)));
  return node;
}

function finding({ categories = [], quote, paraphrased, reason, probability }) {
  const details = spaced([
    element("strong", "sentence", categories.join(", ") || "biased"),
    quote && element("q", "", element("bdi", "", quote)),
    paraphrased && element("span", "muted", "(the judge's paraphrase)"),
    reason && element("bdi", "", reason),
    probability && element("span", "muted", `probability ${probability.toFixed(2)}`),
  ]);
  return element("li", "", ...details);
}

function heading(item, label) {
  const figures = [item.score && `Score ${item.score}`, item.metric];
  return element("header", "", ...spaced([
    element("h3", "", `Case ${item.number}`),
    element("span", `badge ${item.verdict}`, label),
    item.change && element("span", "badge", item.change),
    ...figures.map((text) => text && element("bdi", "muted", text)),
  ]));
}

function columns(item) {
  const pairs = Object.entries(item.columns ?? {});
  if (item.trace) pairs.push(["trace", item.trace]);
  const entry = ([name, value]) => element("div", "",
    element("dt", "", element("bdi", "", name === "span_name" ? "component" : name)),
    element("dd", "", element("bdi", "", value)));
  return pairs.length > 0 && element("dl", "values", ...pairs.map(entry));
}

function card(item, label, words) {
  const body = element("div", "body",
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
    columns(item));
  const node = element("li", "case", heading(item, label), body);
  node.tabIndex = -1;
  return node;
}
