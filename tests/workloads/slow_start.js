// Blocks for 200 ms in top-level code, and for 200 ms in a timer once the loop runs.
'use strict';

const { greeting, say, spin } = require('./protocol');
const { plant } = require('./plant');

say(greeting());
say(spin(200));
plant(
  'timer',
  () => spin(200),
  () => spin(1),
).then(say);
