// Choose and record from Node 18 or later, with no package to install.
//
//   liveband create checkout --arm blue --arm green
//   liveband serve &
//   node examples/http/checkout.mjs
//
// Once you have made a key, put a server key in LIVEBAND_KEY.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const server = process.env.LIVEBAND_URL ?? "http://localhost:8000";

// Every attempt has the same Idempotency-Key, so the call counts once.
async function call(action, body) {
  const headers = {
    "Content-Type": "application/json",
    "Idempotency-Key": randomUUID(),
    "X-API-Key": process.env.LIVEBAND_KEY ?? "",
  };
  for (let attempt = 0; attempt < 4; attempt++) {
    const response = await fetch(`${server}/v1/experiments/checkout/${action}`, {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(2000),
    }).catch(() => null);
    if (response?.ok) return response.json();
    if (response && response.status < 500 && response.status !== 429) {
      throw new Error((await response.json()).message);
    }
    await sleep(200 * 2 ** attempt);
  }
  return null;
}

// If the service is down, show the control.
const decision = (await call("choose", { unit: "ann" })) ?? { arm: "blue", id: null };
const receipt = await call("record", { reward: 1, decision: decision.id });
console.log(decision.arm, receipt?.status);
