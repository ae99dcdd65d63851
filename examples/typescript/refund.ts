// In this folder:
//   callgate policy apply policy.yaml && callgate serve
//   CALLGATE_TOKEN=$(callgate keys token bot) node refund.ts
// Then approve the large refund through dana's link.

import { GateError, startRun } from "./callgate.ts";

async function refund({ order, amount }: { order: string; amount: number }) {
  return `refunded ${amount} on ${order}`;
}

const run = await startRun("Refund orders 17 and 18", () => console.log("waiting for approval"));
for (const [order, amount] of [["o-17", 40], ["o-17", -40], ["o-18", 500]] as const) {
  try {
    console.log(await run.guard("refund", { order, amount }, refund));
  } catch (error) {
    if (!(error instanceof GateError)) throw error;
    console.log(error.message);
  }
}
await run.end();
