// A shop with four kinds of trouble, for `cargo xtask demo`. shoppers.js brings each about.
// It prints its port, and ends when stdin closes or after ten minutes.
'use strict';

const { execSync } = require('node:child_process');
const http = require('node:http');
const express = require('express');

const LIFETIME_MS = 10 * 60 * 1000;

const products = Array.from({ length: 20 }, (_, id) => ({ name: `Product ${id}`, cents: 199 + id * 450 }));
const orders = Array.from({ length: 20_000 }, (_, id) => ({ id, ...products[id % products.length] }));
const visits = [];

// It builds a new formatter each time.
function formatPrice(cents) {
  return new Intl.NumberFormat('en-US', { style: 'currency', currency: 'USD' }).format(cents / 100);
}

const app = express();

// Frozen: one request computes, waits for a child or backtracks, and all others wait for it.
app.get('/reports/:month', function renderReport(request, response) {
  response.send(orders.map(({ id, cents }) => `<tr><td>${id}<td>${formatPrice(cents)}`).join(''));
});

app.get('/orders/:id/invoice', function exportInvoice(request, response) {
  // The sleep stands in for a PDF converter.
  response.send(execSync('sleep 0.4; echo invoice.pdf'));
});

app.get('/coupons/:code', function validateCoupon(request, response) {
  const code = request.params.code.slice(0, 26);
  response.json({ valid: /^([A-Z0-9]+-?)+$/.test(code) });
});

// Busy: no request is slow, but each costs more than it should.
app.get('/products', function listProducts(request, response) {
  response.json(products.map(({ name, cents }) => ({ name, price: formatPrice(cents) })));
});

// Waiting: the payment service, which shoppers.js stands in for, takes each call and never answers.
app.get('/checkout', function charge(request, response) {
  const call = http.get({ host: '127.0.0.2', port: request.socket.localPort }, (answer) => answer.pipe(response));
  call.on('error', () => response.end());
  response.on('close', () => call.destroy());
});

// Out of memory: nothing ever forgets a visit.
app.get('/track', function rememberVisit(request, response) {
  visits.push(new Array(20_000).fill(visits.length));
  response.end();
});

const server = app.listen(0, '127.0.0.1', () => console.log(server.address().port));

setTimeout(() => process.exit(), LIFETIME_MS);
process.stdin.on('end', () => process.exit()).resume();
