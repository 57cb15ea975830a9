-- Each connection pauses between requests, so that the server is about half busy.
function delay()
  return 3
end
