// Uses OpenSearch's high-level REST client with the gateway as its only URL, and prints the results
// as JSON. Standard input has the options, as test_java_clients.py writes them.

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.*;
import org.apache.http.HttpHost;
import org.opensearch.OpenSearchException;
import org.opensearch.action.bulk.BulkRequest;
import org.opensearch.action.get.GetRequest;
import org.opensearch.action.index.IndexRequest;
import org.opensearch.action.search.*;
import org.opensearch.client.RequestOptions;
import org.opensearch.client.RestClient;
import org.opensearch.client.RestHighLevelClient;
import org.opensearch.index.query.QueryBuilders;
import org.opensearch.search.SearchHit;
import org.opensearch.search.aggregations.AggregationBuilders;
import org.opensearch.search.aggregations.bucket.terms.Terms;
import org.opensearch.search.builder.SearchSourceBuilder;
import org.opensearch.search.fetch.subphase.highlight.HighlightBuilder;

public class HighLevelDriver {
  public record Options(
      String url, String index, String text, boolean gzip, List<Map<String, String>> documents) {}

  static List<?> describeHit(SearchHit hit) {
    var highlight = new HashMap<String, List<String>>();
    hit.getHighlightFields().forEach((name, field) ->
        highlight.put(name, Arrays.stream(field.fragments()).map(Object::toString).toList()));
    return List.of(hit.getId(), hit.getScore(), hit.getSourceAsMap(), highlight);
  }

  static List<?> listHits(SearchResponse response) {
    return Arrays.stream(response.getHits().getHits()).map(HighLevelDriver::describeHit).toList();
  }

  static SearchRequest createSearch(String index, String text) {
    var source = new SearchSourceBuilder().query(QueryBuilders.matchQuery("text", text));
    return new SearchRequest(index).source(source);
  }

  /** This client reports an error's type only in its message. */
  static String parseErrorType(Exception error) {
    return error.getMessage().replaceAll("(?s).*?type=(\\w+).*", "$1");
  }

  public static void main(String[] arguments) throws Exception {
    var mapper = new ObjectMapper();
    var options = mapper.readValue(System.in, Options.class);
    String index = options.index(), text = options.text();
    var defaults = RequestOptions.DEFAULT;
    var results = new HashMap<String, Object>();
    var builder = RestClient.builder(HttpHost.create(options.url()));
    try (var client = new RestHighLevelClient(builder.setCompressionEnabled(options.gzip()))) {
      client.index(new IndexRequest(index).id("d0").source(options.documents().get(0)), defaults);
      var bulk = new BulkRequest(index).setRefreshPolicy("true");
      for (var document : options.documents().subList(1, options.documents().size())) {
        bulk.add(new IndexRequest().id(document.get("key")).source(document));
      }
      results.put("bulk_errors", client.bulk(bulk, defaults).hasFailures());
      results.put("get", client.get(new GetRequest(index, "d0"), defaults).getSourceAsMap());

      var request = createSearch(index, text);
      request.source()
          .highlighter(new HighlightBuilder().field("text"))
          .aggregation(AggregationBuilders.terms("kinds").field("kind.keyword"));
      var search = client.search(request, defaults);
      results.put("search", listHits(search));
      results.put("total", search.getHits().getTotalHits().value);
      var kinds = new HashMap<String, Long>();
      for (var bucket : search.getAggregations().<Terms>get("kinds").getBuckets()) {
        kinds.put(bucket.getKeyAsString(), bucket.getDocCount());
      }
      results.put("kinds", kinds);

      var searches = new MultiSearchRequest()
          .add(createSearch(index, text)).add(createSearch(index + "-absent", text));
      var items = client.msearch(searches, defaults).getResponses();
      results.put("msearch", listHits(items[0].getResponse()));
      results.put("msearch_error", parseErrorType(items[1].getFailure()));

      var scrolled = new ArrayList<String>();
      request = createSearch(index, text).scroll("1m");
      request.source().size(40);
      var page = client.search(request, defaults);
      while (page.getHits().getHits().length > 0) {
        page.getHits().forEach(hit -> scrolled.add(hit.getId()));
        page = client.scroll(new SearchScrollRequest(page.getScrollId()).scroll("1m"), defaults);
      }
      var clearRequest = new ClearScrollRequest();
      clearRequest.addScrollId(page.getScrollId());
      results.put("scroll", scrolled);
      results.put("scroll_cleared", client.clearScroll(clearRequest, defaults).isSucceeded());

      var paged = new ArrayList<String>();
      request = createSearch(index, text);
      request.source().size(20).sort("_score").sort("key.keyword");
      while (paged.size() <= options.documents().size()) {
        var hits = client.search(request, defaults).getHits().getHits();
        if (hits.length == 0) break;
        Arrays.stream(hits).map(SearchHit::getId).forEach(paged::add);
        request.source().searchAfter(hits[hits.length - 1].getSortValues());
      }
      results.put("search_after", paged);

      try {
        client.search(createSearch(index + "-absent", text), defaults);
      } catch (OpenSearchException error) {
        results.put("error", List.of(error.status().getStatus(), parseErrorType(error)));
      }
    }
    System.out.println(mapper.writeValueAsString(results));
  }
}
