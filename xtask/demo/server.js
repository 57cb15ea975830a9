// A shop's HTTP server with four ways of blocking its event loop, for `cargo xtask demo`.
// It prints its port, sends itself requests, and ends when stdin closes or after ten minutes.
'use strict';

const { execSync, fork } = require('node:child_process');
const { createHash } = require('node:crypto');
const http = require('node:http');
const path = require('node:path');

const LIFETIME_MS = 10 * 60 * 1000;

const products = Array.from({ length: 200 }, (_, id) => ({
  id,
  name: `Product ${id}`,
  cents: 199 + ((id * 7919) % 9000),
}));

const orders = Array.from({ length: 5000 }, (_, id) => ({
  id,
  product: products[(id * 31) % products.length],
  quantity: 1 + (id % 4),
}));

const sessions = Array.from({ length: 60000 }, (_, id) => ({ token: `session-${id}` }));

function listProducts() {
  return JSON.stringify(products.slice(0, 50));
}

// Blocks: builds a new formatter for each row.
function formatPrice(cents) {
  return new Intl.NumberFormat('en-US', { style: 'currency', currency: 'USD' }).format(cents / 100);
}

function renderOrderRow({ id, product, quantity }) {
  const total = formatPrice(product.cents * quantity);
  return `<tr><td>${id}</td><td>${product.name}</td><td>${total}</td></tr>`;
}

function renderSalesReport() {
  return `<table>${orders.map(renderOrderRow).join('')}</table>`;
}

// Blocks: waits for a child process. The sleep stands in for a PDF converter.
function exportInvoice() {
  return execSync('sleep 0.25; echo invoice.pdf');
}

// Blocks: the nested quantifier backtracks exponentially on a code that almost matches.
function validateCoupon(query) {
  const code = (query.get('code') ?? '').slice(0, 26);
  return JSON.stringify({ valid: /^([A-Z0-9]+-?)+$/.test(code) });
}

// Blocks: does all of its work in one timer callback.
function rotateSessionTokens() {
  for (const session of sessions) {
    session.token = createHash('sha256').update(session.token).digest('hex');
  }
}

const routes = new Map([
  ['/products', listProducts],
  ['/report', renderSalesReport],
  ['/invoice', exportInvoice],
  ['/coupon', validateCoupon],
]);

function handleRequest(request, response) {
  const [pathname, query] = request.url.split('?');
  const route = routes.get(pathname);
  response.statusCode = route ? 200 : 404;
  response.end(route?.(new URLSearchParams(query)));
}

const server = http.createServer(handleRequest).listen(0, '127.0.0.1', () => {
  const { port } = server.address();
  fork(path.join(__dirname, 'shoppers.js'), [String(port)], { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  console.log(port);
});

setInterval(rotateSessionTokens, 7000);
setTimeout(() => process.exit(), LIFETIME_MS);
process.stdin.on('end', () => process.exit()).resume();
