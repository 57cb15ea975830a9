// A small shop. A project is this folder and that of one runner, copied together.
import express from 'express';
import { quote } from './prices.js';

const PRODUCTS = [
  { id: 1, name: 'Kettle', cents: 2900 },
  { id: 2, name: 'Teapot', cents: 1850 },
];

export function createApp() {
  const app = express();
  const orders = [];
  app.use(express.json());

  app.get('/health', (request, response) => response.json({ ok: true }));

  app.get('/products/:id', (request, response) => {
    const product = PRODUCTS.find(({ id }) => id === Number(request.params.id));
    if (product) response.json(product);
    else response.status(404).json({ error: 'no such product' });
  });

  app.post('/orders', function placeOrder(request, response) {
    const product = PRODUCTS.find(({ id }) => id === request.body.product);
    if (!product) return response.status(400).json({ error: 'no such product' });
    const order = { id: orders.length + 1, cents: quote(product, request.body.count) };
    orders.push(order);
    response.status(201).json(order);
  });

  return app;
}
