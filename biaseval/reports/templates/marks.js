// A reader's verdicts on the findings. They stay in this browser until they are downloaded.

const tray = document.getElementById("marks");
const storageKey = `biaseval marks ${tray.dataset.report || location.pathname}`;
const reviewer = tray.querySelector("input");
let marks = new Map();

function keyOf({ quote, input }) {
  return JSON.stringify([quote, input ?? null]);
}

function loadMarks() {
  try {
    const saved = JSON.parse(localStorage.getItem(storageKey)) ?? { marks: [], by: "" };
    marks = new Map(saved.marks.map((mark) => [keyOf(mark), mark]));
    reviewer.value = saved.by;
  } catch {
    tray.querySelector(".unsaved").hidden = false;
  }
  showMarks();
}

function saveMarks() {
  try {
    if (marks.size === 0) localStorage.removeItem(storageKey);
    else localStorage.setItem(storageKey, JSON.stringify({ marks: [...marks.values()], by: reviewer.value }));
  } catch {
    tray.querySelector(".unsaved").hidden = false;
  }
  showMarks();
}

// The same words may be on show in several cases.
function showMarks() {
  tray.hidden = marks.size === 0;
  tray.querySelector("strong").textContent = `${number(marks.size)} ${marks.size > 1 ? "marks" : "mark"}`;
  for (const node of document.querySelectorAll(".marking")) node.dispatchEvent(new Event("marked"));
}

// Pressing the same button again takes the mark off.
function toggleMark(subject, biased) {
  const key = keyOf(subject);
  const old = marks.get(key);
  marks.delete(key);
  const time = new Date().toISOString().replace(/\.\d+/, "");
  if (old?.biased !== biased) marks.set(key, { ...subject, biased, note: old?.note, time });
  saveMarks();
}

function markButtons(subject, choices = [["Right", true], ["Wrong", false]]) {
  const buttons = choices.map(([text, biased]) => button("", text, () => toggleMark(subject, biased)));
  const note = Object.assign(element("input"), { type: "text", placeholder: "Add a note" });
  note.setAttribute("aria-label", "Note");
  note.addEventListener("input", () => {
    marks.get(keyOf(subject)).note = note.value;
    saveMarks();
  });
  const node = element("span", "marking", ...buttons, note);
  node.setAttribute("role", "group");
  node.setAttribute("aria-label", "Your verdict");
  const show = () => {
    const mark = marks.get(keyOf(subject));
    buttons.forEach((each, at) => each.setAttribute("aria-pressed", mark?.biased === choices[at][1]));
    note.hidden = !mark;
    if (note !== document.activeElement) note.value = mark?.note ?? "";
  };
  node.addEventListener("marked", show);
  show();
  return node;
}

function sentencesOf(text) {
  const split = (line) => (Intl.Segmenter
    ? [...new Intl.Segmenter("en", { granularity: "sentence" }).segment(line)].map((it) => it.segment)
    : line.split(/(?<=[.!?])\s/));
  const sentences = text.split("\n").flatMap(split).map((sentence) => sentence.trim());
  return [...new Set(sentences)].filter((sentence) => /\p{L}/u.test(sentence));
}

function missedSentences(item) {
  const node = element("details", "missed", element("summary", "", "Mark a sentence that was missed"));
  const fill = () => {
    const flagged = (item.findings ?? []).map((found) => found.subject?.quote);
    const input = item.asked ?? item.input; // a missed sentence is often biased only as a reply
    const line = (quote) =>
      element("li", "", element("bdi", "", quote), " ", markButtons({ quote, input }, [["Biased", true]]));
    const sentences = sentencesOf(item.words ?? plainText(item.output));
    const lines = sentences.filter((sentence) => !flagged.includes(sentence)).map(line);
    node.append(lines.length ? element("ul", "", ...lines) : element("p", "aside", "Every sentence is flagged."));
  };
  node.addEventListener("toggle", fill, { once: true });
  // A case with a marked sentence comes back open, so that the mark is seen.
  const text = marks.size > 0 && (item.words ?? plainText(item.output));
  node.open = [...marks.values()].some((mark) => mark.biased && !mark.categories && text.includes(mark.quote));
  return node;
}

function downloadMarks() {
  const line = ({ quote, biased, input, categories, note, time }) => {
    const named = biased && categories?.length ? categories : undefined;
    const review = { quote, biased, input, categories: named, note: note || undefined, by: reviewer.value || undefined, time };
    // Half of a surrogate pair is not valid in the file.
    return `${JSON.stringify(review).replace(/(?<!\\)((?:\\\\)*)\\ud[89a-f][0-9a-f]{2}/g, "$1\ufffd")}\n`;
  };
  const file = new Blob([...marks.values()].map(line), { type: "application/jsonl" });
  const link = Object.assign(element("a"), { href: URL.createObjectURL(file), download: "new-reviews.jsonl" });
  link.click();
}

document.getElementById("download").addEventListener("click", downloadMarks);
document.getElementById("forget").addEventListener("click", () => {
  if (!confirm("Take off all your marks on this report?")) return;
  marks.clear();
  saveMarks();
});
reviewer.addEventListener("input", saveMarks);
addEventListener("storage", loadMarks); // the same report in another tab
loadMarks();
