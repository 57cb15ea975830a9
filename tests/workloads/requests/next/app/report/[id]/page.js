import { headers } from 'next/headers';
import { createElement } from 'react';

function Table({ plan }) {
  const span = globalThis.shapes.work(plan);
  return createElement('p', null, span);
}

export default async function Report() {
  return createElement(Table, { plan: globalThis.shapes.planOf(Object.fromEntries(await headers())) });
}
