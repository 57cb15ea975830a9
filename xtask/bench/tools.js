// The alternatives that run inside Node. Each function starts one, and returns how to stop it.
const { once } = require('node:events');
const { monitorEventLoopDelay } = require('node:perf_hooks');
const { setTimeout: sleep } = require('node:timers/promises');

// Spends 1% more CPU time. Its timer always runs, so that the cost is the spinning alone.
let isPlanted = false;
const cpu = () => Object.values(process.cpuUsage()).reduce((user, system) => user + system);
let [last, owed] = [cpu(), 0];
setInterval(() => {
  const began = cpu();
  owed = isPlanted ? owed + (began - last) / 100 : 0;
  do last = cpu();
  while (last - began < owed);
  owed -= last - began;
}, 50);
exports.planted = () => {
  isPlanted = true;
  return () => (isPlanted = false);
};

exports['event-loop-delay'] = () => {
  const histogram = monitorEventLoopDelay();
  histogram.enable();
  return () => histogram.disable();
};

// The profiler behind `node --cpu-prof`, at that flag's default interval.
let profile;
exports['cpu-prof'] = async () => {
  const session = new (require('node:inspector/promises').Session)();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.setSamplingInterval', { interval: 1000 });
  await session.post('Profiler.start');
  return async () => {
    ({ profile } = await session.post('Profiler.stop'));
    session.disconnect();
  };
};
exports.save = () => require('node:fs').writeFileSync('v8.cpuprofile', JSON.stringify(profile));

exports['blocked-at'] = () => require('blocked-at')(() => {}, { threshold: 50 }).stop;

// Sentry's own pause leaves its timer and its watchdog thread running, so this ends both.
// The integration starts only with a DSN: it gets this server's own address.
exports.sentry = async (port) => {
  const Sentry = require('@sentry/node');
  const { eventLoopBlockIntegration } = require('@sentry/node-native');
  process.setMaxListeners(0);

  const timers = [];
  const { setInterval } = globalThis;
  globalThis.setInterval = (...args) => {
    timers.push(setInterval(...args));
    return timers.at(-1);
  };
  let watchdog;
  try {
    Sentry.init({
      dsn: `http://bench@127.0.0.1:${port}/1`,
      defaultIntegrations: false,
      integrations: [eventLoopBlockIntegration()],
    });
    // `init` itself may start Node's thread for module hooks. The watchdog comes later.
    await new Promise(process.nextTick);
    [watchdog] = await once(process, 'worker', { signal: AbortSignal.timeout(5000) });
  } finally {
    globalThis.setInterval = setInterval;
  }

  // Loading the watchdog's modules is not part of the running cost.
  for (let quiet = false; !quiet; ) {
    const before = watchdog.performance.eventLoopUtilization();
    await sleep(50);
    if (watchdog.threadId < 0) throw new Error("Sentry's watchdog thread ended");
    quiet = watchdog.performance.eventLoopUtilization(before).idle > 47;
  }
  return async () => {
    timers.forEach(clearInterval);
    await watchdog.terminate();
  };
};
