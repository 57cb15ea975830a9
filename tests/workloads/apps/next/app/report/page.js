// The fault is the size of the page. Most of the time goes to React's rendering of it.
import { createElement } from 'react';

export const dynamic = 'force-dynamic';

function Row({ id }) {
  return createElement('tr', null, createElement('td', null, id), createElement('td', null, `Order ${id}`));
}

export default function Report() {
  const rows = Array.from({ length: 15_000 }, (_, id) => createElement(Row, { key: id, id }));
  return createElement('table', null, createElement('tbody', null, rows));
}
