// Lets planted work note where it is, as V8's own stack trace has it.
'use strict';

const { plant } = require('../plant');
const { now } = require('../protocol');

let sites = [];

function note(below) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, calls) => calls, stackTraceLimit: 32 });
  const holder = {};
  Error.captureStackTrace(holder, below);
  sites = holder.stack
    .filter((call) => call.getFileName() && !call.isAsync())
    .map((call) => ({
      function: call.getFunctionName(),
      file: call.getFileName(),
      line: call.getLineNumber(),
      column: call.getColumnNumber(),
    }));
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
}

/** Notes its caller's stack, and gives its argument back. */
function here(value) {
  note(here);
  return value;
}

/** Notes its caller's stack, and gives the `Date.now()` that is `ms` away. */
function until(ms) {
  note(until);
  return Date.now() + ms;
}

/** The span from `start` until now, and the `sites` that were noted last, innermost first. */
function since(start) {
  return { start_ns: start, duration_ns: now() - start, sites };
}

function witness(work) {
  const start = now();
  work();
  return since(start);
}

/** Witnesses `work` in a timer callback that has its stretch to itself. */
function alone(work) {
  return plant(
    'timer',
    () => witness(work),
    () => {},
  );
}

module.exports = { alone, here, since, until, witness };
