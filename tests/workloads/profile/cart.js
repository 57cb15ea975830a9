// 400 events, each of which prices a cart for 1 ms and encodes it for argv[2] ms.
'use strict';

function priceCart() {
  for (const until = performance.now() + 1; performance.now() < until; );
}

function encodeCart() {
  for (const until = performance.now() + Number(process.argv[2]); performance.now() < until; );
}

function handle(left) {
  priceCart();
  encodeCart();
  if (left > 0) setTimeout(handle, 1, left - 1);
}

setTimeout(handle, 1, 400);
