// A list of products, rendered for each request.
import { createElement } from 'react';

export const dynamic = 'force-dynamic';

const stored = JSON.stringify(
  Array.from({ length: 1500 }, (_, id) => ({ id, name: `Product ${(id * 7919) % 1500}`, cents: 99 + id * 13 })),
);

function loadProducts() {
  return JSON.parse(stored);
}

function rankProducts(products) {
  return products.sort(function byName(a, b) {
    return a.name.localeCompare(b.name);
  });
}

function formatPrice(cents) {
  return new Intl.NumberFormat('en-US', { style: 'currency', currency: 'USD' }).format(cents / 100);
}

function Product({ name, cents }) {
  return createElement('li', null, name, createElement('b', null, formatPrice(cents)));
}

export default function Page() {
  const shown = rankProducts(loadProducts()).slice(0, 40);
  return createElement('ul', null, ...shown.map((product) => createElement(Product, product)));
}
