// Sorts, filters and searches the cases. Only a page of them is ever drawn at once.

const PAGE = 50;
const MOST_CHOICES = 200;
const NO_GROUP = "(none)";

const [form, list, more, shown, clear, section, data] =
  ["filters", "list", "more", "shown", "clear", "cases", "case-data"]
    .map((id) => document.getElementById(id));
const radios = [...form.querySelectorAll("[type=radio]")];
const selects = [...form.querySelectorAll("select")];
const labels = new Map(radios.map((radio) => [radio.value, radio.dataset.label]));
const number = new Intl.NumberFormat("en").format;

const cases = JSON.parse(data.textContent);
data.remove();
cases.sort((a, b) => a.order[0] - b.order[0] || a.order[1] - b.order[1] || a.order[2] - b.order[2]);
let matches = [];
let words = [];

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
    item.input, item.output?.join(""), item.error, item.reason, item.notes, item.trace,
    item.findings?.map((found) => [found.categories, found.quote, found.reason]),
    Object.values(item.columns ?? {}),
  ].flat(3).join("\n"));
  return item.text;
}

function showMore() {
  const drawn = list.childElementCount;
  const next = matches.slice(drawn, drawn + PAGE);
  list.append(...next.map((item) => card(item, labels.get(item.verdict), words)));
  const count = list.childElementCount;
  more.hidden = count === matches.length;
  shown.textContent = count === 0 ? "No case matches."
    : `Showing ${number(count)} of ${number(matches.length)}.`;
  return list.children[drawn];
}

function refresh() {
  const verdict = form.elements.verdict.value;
  const chosen = selects.filter((select) => select.value).map(({ name, value }) => [name, value]);
  // Every word must be there, and words in double quotes must be there together.
  words = (searchable(form.elements.search.value).match(/"[^"]+"|[^\s"]+/g) ?? [])
    .map((word) => word.replaceAll('"', ""));
  const found = cases.filter((item) =>
    chosen.every(([name, value]) => valuesOf(item, name).includes(value))
    && words.every((word) => textOf(item).includes(word)));
  const counts = tally(found, "verdict").set("", found.length);
  for (const radio of radios) {
    radio.nextElementSibling.textContent = number(counts.get(radio.value) ?? 0);
  }
  matches = verdict ? found.filter((item) => item.verdict === verdict) : found;
  clear.hidden = !verdict && chosen.length === 0 && words.length === 0;
  list.replaceChildren();
  showMore();
}

function narrowTo(filters) {
  form.reset();
  for (const [name, value] of Object.entries(filters)) {
    const select = selects.find((each) => each.name === name);
    if (select && ![...select.options].some((option) => option.value === value)) {
      select.add(new Option(value, value));
    }
    (select ?? form.elements[name]).value = value;
  }
  refresh();
}

for (const select of selects) {
  const commonest = [...tally(cases, select.name)].sort((a, b) => b[1] - a[1]);
  const values = commonest.slice(0, MOST_CHOICES).map(([value]) => value);
  values.sort(new Intl.Collator("en", { numeric: true }).compare);
  select.append(new Option("Any", ""), ...values.map((value) => new Option(value, value)));
  select.parentElement.hidden = values.length === 0;
}
form.addEventListener("input", refresh);
form.addEventListener("submit", (event) => event.preventDefault());
clear.addEventListener("click", (event) => {
  event.preventDefault();
  narrowTo({});
  section.focus({ preventScroll: true });
});
more.addEventListener("click", () => showMore().focus());
for (const link of document.querySelectorAll("[data-filter]")) {
  link.addEventListener("click", () => narrowTo(JSON.parse(link.dataset.filter)));
}
form.hidden = cases.length === 0;
refresh();
