// Adds colour and a filter to a report's tables, which are complete without it.
const KINDS = {
  number: /^\d+$/,
  good: /^(succeeded$|supported$|predicted to succeed$|✔)/,
  partial: /^(partly supported$|◐)/,
  bad: /^(not supported$|✘|(refused|wrong|crash|timeout|memory|unreadable|error|predicted to fail)(:|$))/,
};

for (const cell of document.querySelectorAll("td + td")) {
  cell.className = Object.keys(KINDS).find((kind) => KINDS[kind].test(cell.textContent)) ?? "";
  cell.classList.toggle("long", cell.textContent.length > 60);
}

const rows = [...document.querySelectorAll("section + section tbody tr")];
const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent.toLowerCase()).join("\n"));
const filter = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter the rows" });
filter.oninput = () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
};
document.querySelector("header").append(filter);
