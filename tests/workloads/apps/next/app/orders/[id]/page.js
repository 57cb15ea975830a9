import { createElement } from 'react';

function checksum(id) {
  let sum = id.length;
  for (let round = 0; round < 1e8; round++) sum = (sum * 31 + round) % 65_521; // planted
  return sum;
}

export default async function Order({ params }) {
  const { id } = await params;
  return createElement('p', null, checksum(id));
}
