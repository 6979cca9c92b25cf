const http = require('node:http')

http
  .createServer((request, response) => {
    console.log(request.method, request.url)
    response.end('Hello from Node.js\n')
  })
  .listen(process.env.PORT || 8080)
