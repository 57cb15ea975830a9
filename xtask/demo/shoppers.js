// The load on the demo server: steady cheap requests, and a blocking one every two seconds.
// The server starts it with its port, and it ends with the server.
'use strict';

const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');

const SHOPPERS = 8;
const BLOCKING_PATHS = ['/report', '/invoice', `/coupon?code=${'A'.repeat(24)}!`];

const port = Number(process.argv[2]);
const agent = new http.Agent({ keepAlive: true });

function get(path) {
  return new Promise((resolve) => {
    http
      .get({ host: '127.0.0.1', port, path, agent }, (response) => {
        response.on('close', resolve).resume();
      })
      .on('error', resolve);
  });
}

// One request at a time, so that a stall of the server builds no backlog.
async function shop(paths, pauseMs) {
  for (let turn = 0; process.connected; turn++) {
    await sleep(pauseMs);
    await get(paths[turn % paths.length]);
  }
}

process.on('disconnect', () => process.exit());
for (let shopper = 0; shopper < SHOPPERS; shopper++) {
  shop(['/products'], 20 + shopper);
}
shop(BLOCKING_PATHS, 2000);
