// Text from messages is only ever set with textContent, so it stays text.
const form = document.querySelector("#order");
const orders = new Map();
const awaited = { sent: "Waiting for the order service", placed: "Waiting for the payment", paid: "Waiting for the carrier" };

function orderOf(id) {
  if (!orders.has(id)) {
    const card = document.querySelector("#card").content.firstElementChild.cloneNode(true);
    card.querySelector("code").textContent = id;
    document.querySelector("#orders").prepend(card);
    document.querySelector("#empty").hidden = true;
    orders.set(id, { id, card, item: "", steps: new Map() });
  }
  return orders.get(id);
}

function row(stage, ...texts) {
  const li = document.createElement("li");
  li.dataset.stage = stage;
  ["b", "span", "time"].forEach((tag, i) => { li.appendChild(document.createElement(tag)).textContent = texts[i] ?? ""; });
  return li;
}

function link(a, text, query) {
  a.hidden = !query;
  a.textContent = text;
  a.href = "dashboard/?" + new URLSearchParams(query ?? {});
}

function draw({ id, card, item, steps }) {
  const events = [...steps.values()].sort((a, b) => a.Step - b.Step);
  const stage = events.at(-1)?.Stage ?? "sent";
  card.dataset.stage = card.querySelector(".stage").textContent = stage;
  card.querySelector(".item").textContent = item || (steps.get(1)?.Detail ?? "an order");
  const rows = events.map((e) => row(e.Stage, e.Stage, e.Detail, e.At && new Date(e.At).toLocaleTimeString()));
  if (Object.hasOwn(awaited, stage)) rows.push(row("next", "", awaited[stage]));
  card.querySelector("ol").replaceChildren(...rows);
  if (events.length > 0) {
    link(card.querySelector(".saga"), "Saga timeline", { view: "saga", service: "order", saga: "order", key: id });
  } else {
    link(card.querySelector(".saga"), "Stuck here? See the failures", { view: "failures", key: id });
  }
  link(card.querySelector(".trace"), "Conversation", events[0] && { view: "trace", id: events[0].Conversation });
}

// The stream has only the events since the shop started, and none of an order that failed.
async function load() {
  const response = await fetch("orders").catch(() => null);
  const stored = response?.ok ? await response.json() : [];
  for (const { ID, Item, Stage, Detail, Steps, Conversation } of stored.toReversed()) {
    const order = Object.assign(orderOf(ID), { item: Item });
    if (Stage && !order.steps.has(Steps)) order.steps.set(Steps, { Step: Steps, Stage, Detail, Conversation });
    draw(order);
  }
}

function listen() {
  const stream = new EventSource("events");
  const live = document.querySelector("#live");
  stream.onopen = () => {
    if (live.className === "reconnecting") load();
    live.className = live.textContent = "live";
  };
  stream.onerror = () => { live.className = live.textContent = "reconnecting"; };
  stream.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    const order = orderOf(event.OrderID);
    order.steps.set(event.Step, event); // an event can come twice, or out of order
    draw(order);
  };
}

// The browser names the order, so that sending it again places it once. It takes a new
// name when the form changes, or a moment after the order was placed.
const newID = () => crypto.randomUUID().slice(0, 8);
const doubleClickTime = 1000;
let id = newID();
let renewAt = Infinity;
form.oninput = () => { renewAt = 0; };

form.onsubmit = async (submission) => {
  submission.preventDefault();
  if (performance.now() >= renewAt) id = newID();
  renewAt = Infinity;
  const problem = document.querySelector("#problem");
  const body = new URLSearchParams(new FormData(form));
  body.set("id", id);
  problem.textContent = "";
  try {
    const response = await fetch("orders", { method: "POST", body });
    const text = await response.text();
    if (!response.ok) {
      problem.textContent = text;
      return;
    }
    renewAt = Math.min(renewAt, performance.now() + doubleClickTime);
    const order = Object.assign(orderOf(text), { item: body.get("item") });
    draw(order);
    order.card.scrollIntoView({ block: "nearest", behavior: "smooth" });
  } catch {
    problem.textContent = "The shop does not answer. Is it still running?";
  }
};

load().finally(listen);
