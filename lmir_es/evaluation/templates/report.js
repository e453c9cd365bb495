"use strict";
// Everything from the data is set through textContent, so that it cannot inject markup.
const { queries, documents } = JSON.parse(document.getElementById("data").textContent);
const [select, previous, next] = ["query", "previous", "next"].map((id) => document.getElementById(id));

function createElement(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent, dir: "auto" });
}

function renderHit([documentIndex, grade], rank) {
  const [id, text] = documents[documentIndex];
  const [kind, label] =
    grade === null ? ["unjudged", "unjudged"]
    : grade > 0 ? ["relevant", `relevant (${grade})`]
    : ["irrelevant", "not relevant"];
  const item = createElement("li", kind, "");
  item.dataset.document = documentIndex;
  item.append(createElement("span", "grade", label), createElement("b", "", `${rank + 1}. ${id}`), createElement("p", "", text));
  item.onmouseenter = item.onmouseleave = (event) => {
    for (const occurrence of document.querySelectorAll(`li[data-document="${documentIndex}"]`)) {
      occurrence.classList.toggle("highlighted", event.type === "mouseenter");
    }
  };
  return item;
}

function showQuery(index) {
  const query = queries[index];
  select.selectedIndex = index;
  previous.disabled = index === 0;
  next.disabled = index === queries.length - 1;
  document.getElementById("query-text").textContent = query.text || query.id;
  document.getElementById("relevant").textContent = `${query.relevant} judged relevant`;
  document.querySelectorAll(".column").forEach((column, run) => {
    column.querySelector(".value").textContent = query.columns[run].value.toFixed(4);
    column.querySelector("ol").replaceChildren(...query.columns[run].hits.map(renderHit));
  });
}

select.append(...queries.map((query) => createElement("option", "", query.text ? `${query.id} · ${query.text}` : query.id)));
select.onchange = () => showQuery(select.selectedIndex);
previous.onclick = () => showQuery(select.selectedIndex - 1);
next.onclick = () => showQuery(select.selectedIndex + 1);
for (const link of document.querySelectorAll("[data-query]")) {
  link.onclick = () => showQuery(queries.findIndex((query) => query.id === decodeURIComponent(link.dataset.query)));
}
showQuery(0);
