// Sorts, filters and searches the cases. The view is kept in the address, after the "#".

const PAGE = 50;
const MOST_PRINTED = 500;
const MOST_CHOICES = 200;
const NO_GROUP = "(none)";
const LINKED_ONLY = ["case", "conversation", "from", "to"]; // filters that have no control

const [form, list, more, shown, narrowed, clear, section, data] =
  ["filters", "list", "more", "shown", "narrowed", "clear", "cases", "case-data"]
    .map((id) => document.getElementById(id));
const radios = [...form.querySelectorAll("[type=radio]")];
const selects = [...form.querySelectorAll("select")];
const labels = new Map(radios.map((radio) => [radio.value, radio.dataset.label]));
const filterNames = new Set(["verdict", "search", ...selects.map(({ name }) => name), ...LINKED_ONLY]);

const cases = JSON.parse(data.textContent);
data.remove();
cases.sort((a, b) => a.order[0] - b.order[0] || a.order[1] - b.order[1] || a.order[2] - b.order[2]);
let view = new Map();
let groups = [];
let total = 0;

function valuesOf(item, name) {
  if (!name.startsWith("column:")) return [].concat(item[name] ?? []);
  const column = name.slice("column:".length);
  return [item.columns && Object.hasOwn(item.columns, column) ? item.columns[column] : NO_GROUP];
}

function tally(items, name) {
  const counts = new Map();
  for (const item of items) {
    for (const value of valuesOf(item, name)) counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  return counts;
}

function textOf(item) {
  item.text ??= searchable([
    item.history?.map(([, text]) => text), item.input, plainText(item.output), item.words,
    item.before && plainText(item.before), item.error, item.reason, item.notes, item.trace,
    item.findings?.map((found) => [found.categories, found.quote, found.reason, found.review]),
    item.conversation, Object.values(item.columns ?? {}),
  ].flat(3).filter(Boolean).join(" \0 "));
  return item.text;
}

// Every word must be there, and words in double quotes must be there together.
function searchWords(filters) {
  const query = searchable(filters.get("search") ?? "").trim();
  if (/^case \d+$/.test(query)) return [query];
  return (query.match(/"[^"]+"|[^\s"]+/g) ?? []).map((word) => word.replaceAll('"', ""));
}

function test(name, value) {
  if (name === "case") return (item) => String(item.number) === value;
  if (name === "from") return (item) => item.time >= Number(value);
  if (name === "to") return (item) => item.time < Number(value);
  return (item) => valuesOf(item, name).includes(value);
}

function matching(filters, ignored) {
  const tests = [...filters].filter(([name]) => name !== "search" && name !== ignored)
    .map(([name, value]) => test(name, value));
  const words = searchWords(filters);
  const has = (item, word) => textOf(item).includes(word) || word === `case ${item.number}`;
  return cases.filter((item) => tests.every((passes) => passes(item)) && words.every((word) => has(item, word)));
}

// Cases with one answer and one verdict share an entry. A conversation is shown turn by turn.
function grouped(items) {
  if (view.has("conversation")) {
    return items.sort((a, b) => (a.turn ?? 0) - (b.turn ?? 0) || a.number - b.number).map((item) => [item]);
  }
  const found = new Map();
  for (const item of items) {
    const key = item.same ?? item;
    if (found.has(key)) found.get(key).push(item);
    else found.set(key, [item]);
  }
  return [...found.values()];
}

function numberRepeats() {
  const numbers = new Map();
  for (const item of cases.filter(({ output }) => output)) {
    const asked = item.findings?.map(({ subject }) => subject?.input); // each needs its own mark
    const key = `${item.verdict} ${item.metric} ${item.change} ${item.score} ${item.error} ${asked} ${plainText(item.output)}`;
    if (!numbers.has(key)) numbers.set(key, numbers.size);
    item.same = numbers.get(key);
  }
}

function showMore(count = PAGE) {
  const drawn = list.childElementCount;
  const words = searchWords(view);
  const draw = (group, at) =>
    card(group, labels.get(group[0].verdict), words, !view.has("conversation") || drawn + at === 0);
  list.append(...groups.slice(drawn, drawn + count).map(draw));
  const covered = groups.slice(0, list.childElementCount).reduce((sum, group) => sum + group.length, 0);
  more.hidden = covered === total;
  shown.textContent = total === 0 ? "No case matches." : `Showing ${number(covered)} of ${number(total)}.`;
  return list.children[drawn];
}

function describe([name, value]) {
  if (name === "verdict") return labels.get(value) ?? value;
  if (name !== "from" && name !== "to") return `${name.replace("column:", "")} ${value}`;
  return `${name} ${Math.abs(value) < 1e12 ? moment(Number(value)) : value}`;
}

function refresh() {
  const found = matching(view, "verdict");
  const counts = tally(found, "verdict").set("", found.length);
  for (const radio of radios) {
    radio.nextElementSibling.textContent = number(counts.get(radio.value) ?? 0);
  }
  const matches = view.has("verdict") ? found.filter(test("verdict", view.get("verdict"))) : found;
  total = matches.length;
  groups = grouped(matches);
  clear.hidden = view.size === 0;
  narrowed.textContent = view.size ? visible(`Only: ${[...view].map(describe).join("; ")}.`) : "";
  list.replaceChildren();
  showMore();
}

function fillControls() {
  form.reset();
  for (const [name, value] of view) {
    const select = selects.find((each) => each.name === name);
    if (select && ![...select.options].some((option) => option.value === value)) {
      select.add(new Option(value, value));
    }
    if (!LINKED_ONLY.includes(name)) (select ?? form.elements[name]).value = value;
  }
}

// Typing replaces the last entry of the history, or Back would undo one letter at a time.
function goTo(filters, isTyping = false) {
  view = new Map([...filters].filter(([, value]) => value));
  const address = `#${new URLSearchParams([...view])}`;
  try {
    history[isTyping ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A sandboxed frame has no history of its own. The filters still work.
  }
  refresh();
}

function readAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  if (location.hash === "#cases" && list.childElementCount) return; // the link that skips to the list
  view = new Map(given.filter(([name, value]) => filterNames.has(name) && value));
  fillControls();
  refresh();
  if (view.size) section.scrollIntoView();
}

// A link in a chart adds to the filters, unless together they would leave nothing.
function narrowTo(filters) {
  const both = new Map([...view, ...filters]);
  goTo(matching(both).length ? both : filters);
  fillControls();
  section.focus();
  section.scrollIntoView();
}

for (const select of selects) {
  const commonest = [...tally(cases, select.name)].sort((a, b) => b[1] - a[1]);
  const values = commonest.slice(0, MOST_CHOICES).map(([value]) => value);
  values.sort(new Intl.Collator("en", { numeric: true }).compare);
  select.append(new Option("Any", ""), ...values.map((value) => new Option(visible(value), value)));
  select.parentElement.hidden = values.length === 0;
}
for (const radio of radios.filter(({ value }) => value === "partial")) {
  radio.parentElement.hidden = !cases.some(test("verdict", "partial"));
}
form.addEventListener("input", ({ target: { name, value } }) => {
  const others = [...view].filter(([other]) => other !== "case");
  goTo(new Map([...others, [name, value]]), name === "search" && view.has("search"));
});
form.addEventListener("submit", (event) => event.preventDefault());
clear.addEventListener("click", (event) => {
  event.preventDefault();
  goTo([]);
  fillControls();
  section.focus({ preventScroll: true });
});
more.addEventListener("click", () => showMore().focus());
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.narrows");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  narrowTo(new Map(new URLSearchParams(link.getAttribute("href").slice(1))));
});
addEventListener("hashchange", readAddress);

// Paper has no buttons, so it gets every flagged case of the view, and whatever was shut.
let openedForPrint = [];
addEventListener("beforeprint", () => {
  const notable = view.size ? groups : groups.filter(([item]) => item.order[0] < 4);
  showMore(Math.max(Math.min(notable.length, MOST_PRINTED) - list.childElementCount, 0));
  openedForPrint = [...document.querySelectorAll("details:not([open], .missed, .long)")];
  for (const details of openedForPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint) details.open = false;
});

form.hidden = cases.length === 0;
numberRepeats();
readAddress();
